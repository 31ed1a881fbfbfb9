// RUN: tenfold-opt %s -p tenfold-cuda-unroll-components | filecheck %s

// CHECK-LABEL: @the_folds_become_one
// CHECK-NEXT:  tenfold.kernel (%i) in (100) {
// CHECK-NEXT:    %[[X:\w+]], %[[Y:\w+]] = tenfold.kernel add add (%[[J:\w+]]) in (50) {
// CHECK-NEXT:      tenfold.load %p[2 * %[[J]]]
// CHECK-NEXT:      tenfold.load %p[2 * %[[J]] + 1]
// CHECK:         tenfold.store %[[X]], %out[2 * %i]
// CHECK-NEXT:    tenfold.store %[[Y]], %out[2 * %i + 1]
func.func @the_folds_become_one(%p: memref<50x2xf32>, %out: memref<100x2xf32>) {
  tenfold.kernel (%i) in (100) {
    tenfold.kernel (%c) in (2) {
      %total = tenfold.kernel add (%j) in (50) {
        %a = tenfold.load %p[2 * %j + %c] : memref<50x2xf32>
        tenfold.yield %a : f32
      }
      tenfold.store %total, %out[2 * %i + %c] : memref<100x2xf32>
    }
  }
  return
}

// CHECK-LABEL: @not_many_components
// CHECK:       in (8)
func.func @not_many_components(%p: memref<50x8xf32>, %out: memref<100x8xf32>) {
  tenfold.kernel (%i) in (100) {
    tenfold.kernel (%c) in (8) {
      %total = tenfold.kernel add (%j) in (50) {
        %a = tenfold.load %p[8 * %j + %c] : memref<50x8xf32>
        tenfold.yield %a : f32
      }
      tenfold.store %total, %out[8 * %i + %c] : memref<100x8xf32>
    }
  }
  return
}
