// RUN: tenfold-opt %s -p tenfold-cpu-list-places | filecheck %s

// CHECK-LABEL: @flatnonzero
// CHECK:         %mask = tenfold.alloc : memref<164xi1>
// CHECK:         tenfold.kernel (%i) in (100) {
// CHECK-NEXT:      %a = tenfold.load %x[%i]
// CHECK-NEXT:      tenfold.store %a, %mask[%i]
// CHECK-NEXT:    }
// CHECK-NOT:     tenfold.kernel
// CHECK:         tenfold.list_places %mask(%{{\w+}}), %places(%{{\w+}}) : memref<164xi1>, memref<101xi64>
func.func @flatnonzero(%x: memref<100xi1>) -> memref<101xi64> {
  %counts = tenfold.alloc : memref<100xi64>
  %places = tenfold.alloc : memref<101xi64>
  tenfold.kernel sequential (%i) in (100) {
    %a = tenfold.load %x[%i] : memref<100xi1>
    %one = tenfold.convert %a : i1 -> i64
    %total = tenfold.running add %one : i64
    tenfold.store %total, %counts[%i] : memref<100xi64>
  }
  tenfold.kernel sequential (%j) in (100) {
    %position = tenfold.position [%j]
    %count = tenfold.load %counts[%j] : memref<100xi64>
    %b = tenfold.load %x[%j] : memref<100xi1>
    %own = tenfold.convert %b : i1 -> i64
    %rank = tenfold.subtract %count, %own : i64
    %place = tenfold.clamp %rank below 101 : i64
    tenfold.store %position, %places[%place] : memref<101xi64>
  }
  return %places : memref<101xi64>
}

// CHECK-LABEL: @two_different_masks
// CHECK-NOT:     tenfold.list_places
func.func @two_different_masks(%x: memref<100xi1>, %y: memref<100xi1>) -> memref<101xi64> {
  %counts = tenfold.alloc : memref<100xi64>
  %places = tenfold.alloc : memref<101xi64>
  tenfold.kernel sequential (%i) in (100) {
    %a = tenfold.load %x[%i] : memref<100xi1>
    %one = tenfold.convert %a : i1 -> i64
    %total = tenfold.running add %one : i64
    tenfold.store %total, %counts[%i] : memref<100xi64>
  }
  tenfold.kernel sequential (%j) in (100) {
    %position = tenfold.position [%j]
    %count = tenfold.load %counts[%j] : memref<100xi64>
    %b = tenfold.load %y[%j] : memref<100xi1>
    %own = tenfold.convert %b : i1 -> i64
    %rank = tenfold.subtract %count, %own : i64
    %place = tenfold.clamp %rank below 101 : i64
    tenfold.store %position, %places[%place] : memref<101xi64>
  }
  return %places : memref<101xi64>
}
