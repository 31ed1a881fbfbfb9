"""The `tenfold` dialect: the ops of the tensor and fused stages, and of GPU threads."""

from xdsl.dialect_interfaces.constant_materialization import ConstantMaterializationInterface
from xdsl.ir import Attribute, Dialect, Operation

from tenfold.dialect.accesses import ClampOp, LoadOp, PositionOp, StoreOp
from tenfold.dialect.atomic import AtomicOp
from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.fragments import FRAGMENT_OPS
from tenfold.dialect.gemm import GemmOp
from tenfold.dialect.gpu import GPU_OPS
from tenfold.dialect.gradients import GradOp, SurrogateOp, VariableOp
from tenfold.dialect.indexed import GatherOp, ScatterOp
from tenfold.dialect.kernels import KernelOp, RunningOp, YieldOp
from tenfold.dialect.keys import KeyOp
from tenfold.dialect.library import LibraryOp
from tenfold.dialect.listing import ListPlacesOp
from tenfold.dialect.matmul import MatmulOp
from tenfold.dialect.persistent import PERSISTENT_OPS
from tenfold.dialect.prefetch import PrefetchOp
from tenfold.dialect.reductions import ReduceOp, ScanOp
from tenfold.dialect.references import AllocOp, CheckOp, DataOp, ReadOp, ViewOp, WriteOp
from tenfold.dialect.reindexing import IotaOp, ReindexOp
from tenfold.dialect.scans import SCAN_OPS
from tenfold.dialect.sizes import SizeOp
from tenfold.dialect.values import BitcastOp, BroadcastOp, ConstantOp, ConvertOp, ItemOp


class _Constants(ConstantMaterializationInterface):
    def materialize_constant(self, value: Attribute, type: Attribute) -> Operation:
        return ConstantOp.of(value)


Tenfold = Dialect(
    "tenfold",
    [
        *(ConstantOp, BroadcastOp, ConvertOp, BitcastOp, ItemOp, SizeOp),
        *ELEMENTWISE_OPS.values(),
        *(ReindexOp, IotaOp, ReduceOp, ScanOp, MatmulOp),
        *(AllocOp, DataOp, ViewOp, ReadOp, WriteOp, GatherOp, ScatterOp, CheckOp),
        *(VariableOp, SurrogateOp, GradOp),
        *(KernelOp, YieldOp, RunningOp, LoadOp, StoreOp, AtomicOp, PositionOp, ClampOp),
        *(KeyOp, LibraryOp, GemmOp, ListPlacesOp, PrefetchOp),
        *GPU_OPS,
        *PERSISTENT_OPS,
        *SCAN_OPS,
        *FRAGMENT_OPS,
    ],
    [],
    [_Constants()],
)
