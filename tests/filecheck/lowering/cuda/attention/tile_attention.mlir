// RUN: tenfold-opt %s -p tenfold-cuda-fuse-attention,tenfold-lower-kernels,tenfold-cuda-tile-attention | filecheck %s
// RUN: tenfold-opt %s -p "tenfold-cuda-fuse-attention,tenfold-lower-kernels,tenfold-cuda-tile-attention{sm=75}" | filecheck %s --check-prefix=OLD

// OLD-NOT: tenfold.gpu

// CHECK-LABEL:    @tensor_cores
// CHECK:          tenfold.gpu.launch {{.*}}, 128)
// CHECK-NEXT:       tenfold.gpu.claim_registers for 3
// CHECK:            tenfold.gpu.is_aligned %x
// CHECK:            scf.for %key
// The values are on their way during the first product,
// CHECK:              tenfold.gpu.wait_copies
// CHECK-NEXT:         tenfold.gpu.barrier
// CHECK:              tenfold.gpu.copy_async %v
// CHECK-COUNT-32:     tenfold.gpu.mma
// CHECK-NOT:          tenfold.gpu.mma
// and the next keys during the second.
// CHECK:              tenfold.gpu.wait_copies
// CHECK-NEXT:         tenfold.gpu.barrier
// CHECK:              scf.if %has_next
// CHECK:                tenfold.gpu.copy_async %x
// CHECK:              tenfold.gpu.approximate_exp2 {{.*}} : vector<64xf32>
// CHECK:              tenfold.gpu.pack {{.*}} -> vector<8xf16>
// CHECK-COUNT-32:     tenfold.gpu.mma
// CHECK-NEXT:         scf.yield
// CHECK:            memref.store %{{\w+}}, %out_view
// CHECK-NEXT:       } {vector = #tenfold.width<4>}
// CHECK-NOT:      tenfold.attention
func.func @tensor_cores(%x: memref<32x32xf16>, %v: memref<32x32xf16>, %out: memref<32x32xf32>) {
  %0 = tenfold.read %x : memref<32x32xf16>
  %q = tenfold.convert %0 : tensor<32x32xf16> -> tensor<32x32xf32>
  %k = tenfold.reindex %q [d1, d0] : tensor<32x32xf32> -> tensor<32x32xf32>
  %s = tenfold.matmul %q, %k : tensor<32x32xf32>, tensor<32x32xf32> -> tensor<32x32xf32>
  %top = tenfold.reduce maximum %s [1] : tensor<32x32xf32>
  %tops = tenfold.reindex %top [d0] : tensor<32xf32> -> tensor<32x32xf32>
  %1 = tenfold.subtract %s, %tops : tensor<32x32xf32>
  %e = tenfold.exp %1 : tensor<32x32xf32>
  %total = tenfold.reduce add %e [1] : tensor<32x32xf32>
  %totals = tenfold.reindex %total [d0] : tensor<32xf32> -> tensor<32x32xf32>
  %2 = tenfold.divide %e, %totals : tensor<32x32xf32>
  %3 = tenfold.convert %2 : tensor<32x32xf32> -> tensor<32x32xf16>
  %4 = tenfold.convert %3 : tensor<32x32xf16> -> tensor<32x32xf32>
  %5 = tenfold.read %v : memref<32x32xf16>
  %6 = tenfold.convert %5 : tensor<32x32xf16> -> tensor<32x32xf32>
  %7 = tenfold.matmul %4, %6 : tensor<32x32xf32>, tensor<32x32xf32> -> tensor<32x32xf32>
  tenfold.write %7, %out : memref<32x32xf32>
  func.return
}
