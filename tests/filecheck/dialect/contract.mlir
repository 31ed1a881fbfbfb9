// RUN: tenfold-opt %s --split-input-file --verify-diagnostics | filecheck %s
// RUN: tenfold-opt %s --split-input-file --verify-diagnostics -p tenfold-order-axes,tenfold-lower-kernels | filecheck %s --check-prefix=LOOPS
// RUN: tenfold-opt %s --split-input-file --verify-diagnostics -p tenfold-lower-kernels,tenfold-cpu-matmul | filecheck %s --check-prefix=DEMOTED
// RUN: tenfold-opt %s --split-input-file --verify-diagnostics -p tenfold-lower-kernels,tenfold-cuda-matmul | filecheck %s --check-prefix=DEMOTED

// A convolution sums over two axes. The op stays until a device finds that it cannot tile it.
// CHECK:        %term = tenfold.contract %left, %right {strategy = #tenfold.thin<4>} : f32
// LOOPS-COUNT-4: scf.for
// LOOPS:        tenfold.contract
// DEMOTED-NOT:  tenfold.contract
// DEMOTED:      arith.mulf
func.func @convolution(%x: memref<5x18xf32>, %w: memref<4x5x3xf32>, %y: memref<4x16xf32>) {
  tenfold.kernel (%filter, %at) in (4, 16) {
    %sum = tenfold.kernel add (%channel, %tap) in (5, 3) {
      %left = tenfold.load %w[15 * %filter + 3 * %channel + %tap] : memref<4x5x3xf32>
      %right = tenfold.load %x[18 * %channel + %at + %tap] : memref<5x18xf32>
      %term = tenfold.contract %left, %right {strategy = #tenfold.thin<4>} : f32
      tenfold.yield %term : f32
    }
    tenfold.store %sum, %y[16 * %filter + %at] : memref<4x16xf32>
  }
  return
}

// -----
// CHECK: tenfold.contract must be the one term of a sum
func.func @a_maximum(%x: f32) {
  %0 = tenfold.kernel maximum (%k) in (8) {
    %term = tenfold.contract %x, %x : f32
    tenfold.yield %term : f32
  }
  return
}

// -----
// CHECK: tenfold.contract must be the one term of a sum
func.func @not_the_term(%n: index, %x: f32) {
  %0 = scf.for %k = %n to %n step %n iter_args(%total = %x) -> (f32) {
    %term = tenfold.contract %x, %x : f32
    %new = arith.addf %x, %term : f32
    scf.yield %new : f32
  }
  return
}

// -----
// CHECK: 'tenfold.contract' expects parent op
func.func @in_no_reduction(%x: f32) {
  %term = tenfold.contract %x, %x : f32
  return
}
