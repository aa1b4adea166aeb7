"""How the arguments of each kind of op line up. The elementwise kind is `Op` itself."""
