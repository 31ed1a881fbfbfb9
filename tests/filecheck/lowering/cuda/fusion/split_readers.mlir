// RUN: tenfold-opt %s -p tenfold-cuda-split-readers | filecheck %s

// CHECK-LABEL: @each_part_computes_its_piece
// CHECK-NEXT:  tenfold.kernel (%[[I:\w+]], %[[J:\w+]]) in (3, 8) {
// CHECK-NEXT:    %[[A:\w+]] = tenfold.load %x[24 * %[[I]] + %[[J]] + 16]
// CHECK-NEXT:    %[[B:\w+]] = tenfold.negative %[[A]]
// CHECK-NEXT:    tenfold.store %[[B]], %y[24 * %[[I]] + %[[J]]]
// CHECK-NEXT:  }
// CHECK-NEXT:  tenfold.kernel (%[[K:\w+]], %[[L:\w+]]) in (3, 16) {
// CHECK-NEXT:    %[[C:\w+]] = tenfold.load %x[24 * %[[K]] + %[[L]]]
// CHECK-NEXT:    tenfold.store %[[C]], %y[24 * %[[K]] + %[[L]] + 8]
// CHECK-NEXT:  }
// CHECK-NEXT:  return
func.func @each_part_computes_its_piece(%x: memref<3x24xf32>, %y: memref<3x24xf32>) {
  %t = tenfold.alloc : memref<3x24xf32>
  tenfold.kernel (%i, %j) in (3, 16) {
    %a = tenfold.load %x[24 * %i + %j] : memref<3x24xf32>
    tenfold.store %a, %t[24 * %i + %j + 8] : memref<3x24xf32>
  }
  tenfold.kernel (%i, %j) in (3, 8) {
    %a = tenfold.load %x[24 * %i + %j + 16] : memref<3x24xf32>
    %b = tenfold.negative %a : f32
    tenfold.store %b, %t[24 * %i + %j] : memref<3x24xf32>
  }
  tenfold.kernel (%i, %j) in (3, 24) {
    %a = tenfold.load %t[24 * %i + %j] : memref<3x24xf32>
    tenfold.store %a, %y[24 * %i + %j] : memref<3x24xf32>
  }
  return
}

// CHECK-LABEL: @not_if_the_reader_overwrites_a_source
// CHECK:       tenfold.alloc
// CHECK:       in (16)
func.func @not_if_the_reader_overwrites_a_source(%x: memref<16xf32>) {
  %t = tenfold.alloc : memref<16xf32>
  tenfold.kernel (%i) in (8) {
    %a = tenfold.load %x[%i + 8] : memref<16xf32>
    tenfold.store %a, %t[%i] : memref<16xf32>
  }
  tenfold.kernel (%i) in (8) {
    %a = tenfold.load %x[%i] : memref<16xf32>
    tenfold.store %a, %t[%i + 8] : memref<16xf32>
  }
  tenfold.kernel (%i) in (16) {
    %a = tenfold.load %t[%i] : memref<16xf32>
    tenfold.store %a, %x[%i] : memref<16xf32>
  }
  return
}
