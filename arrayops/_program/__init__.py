"""Work described by shapes and dtypes alone: jobs, programs, plans and tiles."""

from arrayops._program.job import ArraySpec, Job
from arrayops._program.plan import Engine, Layout, OpenMP, Plan, Threads
from arrayops._program.program import Program, Step, View
from arrayops._program.tiles import tile_shape
