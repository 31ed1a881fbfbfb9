// RUN: tenfold-opt %s -p tenfold-grad | filecheck %s

// The other use of %x is constant, and the rule for exp reuses the forward value.
// CHECK-LABEL: @only_the_variable_counts
// CHECK:       %[[G:\w+]] = tenfold.multiply %{{\w+}}, %x
// CHECK-NEXT:  %[[W:\w+]] = tenfold.multiply %[[G]], %e
// CHECK-NEXT:  return %[[W]]
func.func @only_the_variable_counts(%r: memref<8xf32>) -> tensor<8xf32> {
  %x = tenfold.read %r : memref<8xf32>
  %w = tenfold.variable %x : tensor<8xf32>
  %e = tenfold.exp %w : tensor<8xf32>
  %p = tenfold.multiply %e, %x : tensor<8xf32>
  %loss = tenfold.reduce add %p [0] : tensor<8xf32>
  %g = tenfold.grad %loss (%w) : tensor<f32> (tensor<8xf32>)
  return %g : tensor<8xf32>
}

// CHECK-LABEL: @a_broadcast_is_summed_back
// CHECK:       %[[SUM:\w+]] = tenfold.reduce add %{{\w+}} [0] : tensor<4x8xf32>
// CHECK-NEXT:  return %[[SUM]]
func.func @a_broadcast_is_summed_back(%r: memref<8xf32>) -> tensor<8xf32> {
  %b = tenfold.read %r : memref<8xf32>
  %rows = tenfold.broadcast %b : tensor<8xf32> -> tensor<4x8xf32>
  %s = tenfold.sin %rows : tensor<4x8xf32>
  %loss = tenfold.reduce add %s [0, 1] : tensor<4x8xf32>
  %g = tenfold.grad %loss (%b) : tensor<f32> (tensor<8xf32>)
  return %g : tensor<8xf32>
}

// The first two elements are overwritten, so their part of the shadow reference is cleared.
// It then holds -0.0, from which the mask is read.
// CHECK-LABEL: @a_write_clears_the_shadow
// CHECK:       tenfold.write %zeros, %head
// CHECK:       %[[SHADOW:\w+]] = tenfold.alloc : memref<8xf32>
// CHECK:       tenfold.constant -0.0
// CHECK:       %[[HEAD:\w+]] = tenfold.view %[[SHADOW]] : memref<8xf32> -> memref<2xf32>
// CHECK:       tenfold.write %{{\w+}}, %[[HEAD]]
// CHECK-NEXT:  %[[G:\w+]] = tenfold.read %[[SHADOW]]
// CHECK-NEXT:  %[[BITS:\w+]] = tenfold.bitcast %[[G]]
// CHECK:       %[[MASK:\w+]] = tenfold.not_equal %[[BITS]]
// CHECK:       tenfold.select %[[MASK]], %[[G]]
func.func @a_write_clears_the_shadow(%r: memref<8xf32>, %z: memref<2xf32>) -> tensor<8xf32> {
  %x = tenfold.read %r : memref<8xf32>
  %zeros = tenfold.read %z : memref<2xf32>
  %copy = tenfold.alloc : memref<8xf32>
  tenfold.write %x, %copy : memref<8xf32>
  %head = tenfold.view %copy : memref<8xf32> -> memref<2xf32>
  tenfold.write %zeros, %head : memref<2xf32>
  %y = tenfold.read %copy : memref<8xf32>
  %loss = tenfold.reduce add %y [0] : tensor<8xf32>
  %g = tenfold.grad %loss (%x) : tensor<f32> (tensor<8xf32>)
  return %g : tensor<8xf32>
}

// The mask is applied after the division, so a zero in %x gives no NaN.
// CHECK-LABEL: @a_branch_not_taken_adds_nothing
// CHECK:       %[[SLOPE:\w+]] = tenfold.divide %{{\w+}}, %x
// CHECK:       tenfold.select %c, %[[SLOPE]], %{{\w+}}
func.func @a_branch_not_taken_adds_nothing(%x: f64, %c: i1, %other: f64) -> tensor<f64> {
  %l = tenfold.log %x : f64
  %y = tenfold.select %c, %l, %other : f64
  %g = tenfold.grad %y (%x) : f64 (f64)
  return %g : tensor<f64>
}

// The loop caches its carried value, and the reverse loop counts down and loads it.
// CHECK-LABEL: @a_loop_is_reversed
// CHECK:       %tape = tenfold.alloc : memref<100xf64>
// CHECK:       scf.for
// CHECK:       tenfold.store %y, %tape
// CHECK:       scf.for
// CHECK:       %[[Y:\w+]] = tenfold.load %tape
// CHECK-NEXT:  tenfold.cos %[[Y]]
func.func @a_loop_is_reversed(%x: f64) -> tensor<f64> {
  %zero = tenfold.constant 0 : i64
  %one = tenfold.constant 1 : i64
  %n = tenfold.constant 100 : i64
  %last = scf.for %i = %zero to %n step %one iter_args(%y = %x) -> (f64) : i64 {
    %s = tenfold.sin %y : f64
    scf.yield %s : f64
  }
  %g = tenfold.grad %last (%x) : f64 (f64)
  return %g : tensor<f64>
}

// CHECK-LABEL: @a_linear_loop_records_nothing
// CHECK-NOT:   tenfold.alloc
// CHECK:       return
func.func @a_linear_loop_records_nothing(%x: f64, %rate: f64, %n: i64) -> tensor<f64> {
  %zero = tenfold.constant 0 : i64
  %one = tenfold.constant 1 : i64
  %last = scf.for %i = %zero to %n step %one iter_args(%y = %x) -> (f64) : i64 {
    %s = tenfold.multiply %y, %rate : f64
    scf.yield %s : f64
  }
  %g = tenfold.grad %last (%x) : f64 (f64)
  return %g : tensor<f64>
}

// The reverse branch gives a mask too, so the slope of %l counts only if the branch is taken.
// CHECK-LABEL: @a_branch_hands_out_a_mask
// CHECK:       %[[G:\w+]], %[[MASK:\w+]] = scf.if %c -> (f64, i1)
// CHECK:       %[[SLOPE:\w+]] = tenfold.divide %[[G]], %x
// CHECK:       tenfold.select %[[MASK]], %[[SLOPE]]
func.func @a_branch_hands_out_a_mask(%x: f64, %c: i1, %other: f64) -> tensor<f64> {
  %l = tenfold.log %x : f64
  %y = scf.if %c -> (f64) {
    scf.yield %l : f64
  } else {
    scf.yield %other : f64
  }
  %g = tenfold.grad %y (%x) : f64 (f64)
  return %g : tensor<f64>
}
