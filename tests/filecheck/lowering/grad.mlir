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
// CHECK-LABEL: @a_write_clears_the_shadow
// CHECK:       tenfold.write %zeros, %head
// CHECK:       %[[SHADOW:\w+]] = tenfold.alloc : memref<8xf32>
// CHECK:       %[[HEAD:\w+]] = tenfold.view %[[SHADOW]] : memref<8xf32> -> memref<2xf32>
// CHECK:       tenfold.write %{{\w+}}, %[[HEAD]]
// CHECK-NEXT:  %[[G:\w+]] = tenfold.read %[[SHADOW]]
// CHECK-NEXT:  return %[[G]]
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
