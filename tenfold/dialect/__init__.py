"""The `tenfold` dialect: the ops of the tensor and fused stages, and of GPU threads."""

from xdsl.dialect_interfaces.constant_materialization import ConstantMaterializationInterface
from xdsl.ir import Attribute, Dialect, Operation

from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.kernel.accesses import ClampOp, LoadOp, PositionOp, StoreOp
from tenfold.dialect.kernel.atomic import AtomicOp
from tenfold.dialect.kernel.gemm import GemmOp
from tenfold.dialect.kernel.kernels import KernelOp, RunningOp, YieldOp
from tenfold.dialect.kernel.listing import ListPlacesOp
from tenfold.dialect.sizes import SizeOp
from tenfold.dialect.target.fragments import FRAGMENT_OPS
from tenfold.dialect.target.gpu import GPU_OPS
from tenfold.dialect.target.persistent import PERSISTENT_OPS
from tenfold.dialect.target.prefetch import PrefetchOp
from tenfold.dialect.target.scans import SCAN_OPS
from tenfold.dialect.tensor.gradients import GradOp, SurrogateOp, VariableOp
from tenfold.dialect.tensor.indexed import GatherOp, ScatterOp
from tenfold.dialect.tensor.keys import KeyOp
from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.reductions import ReduceOp, ScanOp
from tenfold.dialect.tensor.references import AllocOp, CheckOp, DataOp, ReadOp, ViewOp, WriteOp
from tenfold.dialect.tensor.reindexing import IotaOp, ReindexOp
from tenfold.dialect.tensor.values import BitcastOp, BroadcastOp, ConstantOp, ConvertOp, ItemOp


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
