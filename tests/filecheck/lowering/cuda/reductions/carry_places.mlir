// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cuda-carry-places | filecheck %s

// CHECK-LABEL: @the_key_is_made_after_the_loop
// CHECK:      %[[WORST:\w+]] = tenfold.constant 0x7{{[fF]}}800000 : f32
// CHECK:      scf.for {{.*}} %[[BEST:\w+]] = %[[WORST]],
// CHECK-NEXT:   %[[A:\w+]] = memref.load
// CHECK-NOT:    tenfold.key
// CHECK:        tenfold.greater_equal %[[A]], %[[BEST]]
// CHECK-NEXT:   tenfold.not_equal %[[BEST]], %[[BEST]]
// CHECK-NOT:    tenfold.key
// CHECK:        scf.yield
// CHECK:      arith.negf
// CHECK-NEXT: tenfold.key
func.func @the_key_is_made_after_the_loop(%x: memref<?xf32>, %y: memref<1xui64>, %n: index) {
  %top = tenfold.kernel maximum (%i) in (%n) {
    %a = tenfold.load %x[%i] : memref<?xf32>
    %b = tenfold.negative %a : f32
    %high = tenfold.key %b : f32 -> ui64
    %place = tenfold.position [%i]
    %word = tenfold.convert %place : i64 -> ui32
    %flipped = tenfold.invert %word : ui32
    %low = tenfold.convert %flipped : ui32 -> ui64
    %key = tenfold.bitwise_or %high, %low : ui64
    tenfold.yield %key : ui64
  }
  tenfold.store %top, %y[0] : memref<1xui64>
  return
}
