"""How an op is defined. A family of ops checks a call's shapes, and lowers it to a program."""

from arrayops._definition.elementwise import backward, elementwise
from arrayops._definition.linear_loss import LinearLoss
from arrayops._definition.losses import ClassLoss, Loss
from arrayops._definition.matmul import Matmul
from arrayops._definition.op import OP_OF_FUNCTION, OPS, Bounds, Op, Specs, public
from arrayops._definition.pair_sums import PairSum, PairSumInTiles
from arrayops._definition.pairwise import Pairwise
from arrayops._definition.rowwise import Rowwise, rowwise
