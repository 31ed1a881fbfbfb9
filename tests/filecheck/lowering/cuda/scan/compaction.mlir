// RUN: tenfold-opt %s -p tenfold-cuda-compact | filecheck %s

// CHECK-LABEL: @a_scan_ranks_the_true_elements
// CHECK:      %counts = tenfold.alloc : memref<90xi32>
// CHECK:      tenfold.kernel sequential (%[[I:\w+]]) in (90)
// CHECK-NEXT:   tenfold.load %mask[%[[I]] + 10]
// CHECK:        %[[COUNT:\w+]] = tenfold.running add
// CHECK-NEXT:   tenfold.store %[[COUNT]], %counts[%[[I]]]
// CHECK:      tenfold.kernel (%[[J:\w+]]) in (90)
// CHECK:        %[[RANK:\w+]] = tenfold.clamp %{{\w+}} below 7
// CHECK:        %[[AT:\w+]] = tenfold.position [%[[J]]]
// CHECK-NEXT:   tenfold.atomic %[[AT]], %indices[%[[RANK]]] if
// CHECK-NOT:  tenfold.nonzero
func.func @a_scan_ranks_the_true_elements(%mask: memref<100xi1>) -> memref<7xi64> {
  %indices = tenfold.alloc : memref<7xi64>
  tenfold.nonzero ins(%mask[10][90][1] : memref<100xi1>) outs(%indices[0][7][1] : memref<7xi64>)
  return %indices : memref<7xi64>
}

// CHECK-LABEL: @with_no_room_nothing_runs
// CHECK-NEXT: tenfold.alloc
// CHECK-NEXT: return
func.func @with_no_room_nothing_runs(%mask: memref<100xi1>) -> memref<0xi64> {
  %indices = tenfold.alloc : memref<0xi64>
  tenfold.nonzero ins(%mask[0][100][1] : memref<100xi1>) outs(%indices[0][0][1] : memref<0xi64>)
  return %indices : memref<0xi64>
}
