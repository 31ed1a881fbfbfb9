// RUN: tenfold-opt %s -p tenfold-cuda-defer | filecheck %s

// CHECK-LABEL: @the_next_trip_divides
// CHECK:       %[[R:\w+]], %[[M:\w+]] = scf.for %t = {{.*}} iter_args(%u = %x, %[[LAST:\w+]] =
// CHECK:         %[[FIRST:\w+]] = tenfold.equal %t, %start
// CHECK:           %a = tenfold.load %u
// CHECK-NEXT:      %[[Q:\w+]] = tenfold.divide %a, %[[LAST]]
// CHECK-NEXT:      %[[A:\w+]] = tenfold.select %[[FIRST]], %a, %[[Q]]
// CHECK-NEXT:      tenfold.store %[[A]], %tmp
// CHECK-NOT:     tenfold.kernel
// CHECK:         %[[V:\w+]] = tenfold.view %tmp
// CHECK-NEXT:    scf.yield %[[V]], %m
// CHECK:       scf.if
// CHECK:           %[[B:\w+]] = tenfold.load %[[R]]
// CHECK-NEXT:      tenfold.divide %[[B]], %[[M]]
// CHECK:       } else {
// CHECK-NEXT:    scf.yield %[[R]]
func.func @the_next_trip_divides(%x: memref<?xf32>, %start: i64, %n: i64) -> memref<?xf32> {
  %r = scf.for %t = %start to %n step %n iter_args(%u = %x) -> (memref<?xf32>) : i64 {
    %tmp = tenfold.alloc : memref<64xf32>
    tenfold.kernel (%i) in (64) {
      %a = tenfold.load %u[%i] : memref<?xf32>
      tenfold.store %a, %tmp[%i] : memref<64xf32>
    }
    %m = tenfold.load %tmp[5] : memref<64xf32>
    %new = tenfold.alloc : memref<64xf32>
    %next = tenfold.view %new : memref<64xf32> -> memref<?xf32>
    tenfold.kernel (%i) in (64) {
      %b = tenfold.load %tmp[%i] : memref<64xf32>
      %c = tenfold.divide %b, %m : f32
      tenfold.store %c, %new[%i] : memref<64xf32>
    }
    scf.yield %next : memref<?xf32>
  }
  return %r : memref<?xf32>
}

// CHECK-LABEL: @not_if_each_element_is_read_many_times
// CHECK-NOT:   tenfold.select
// CHECK-NOT:   scf.if
func.func @not_if_each_element_is_read_many_times(%x: memref<?xf32>, %n: i64) -> memref<?xf32> {
  %r = scf.for %t = %n to %n step %n iter_args(%u = %x) -> (memref<?xf32>) : i64 {
    %tmp = tenfold.alloc : memref<64xf32>
    tenfold.kernel (%i) in (64) {
      %s = tenfold.kernel add (%j) in (64) {
        %a = tenfold.load %u[%j] : memref<?xf32>
        tenfold.yield %a : f32
      }
      tenfold.store %s, %tmp[%i] : memref<64xf32>
    }
    %m = tenfold.load %tmp[5] : memref<64xf32>
    %new = tenfold.alloc : memref<64xf32>
    %next = tenfold.view %new : memref<64xf32> -> memref<?xf32>
    tenfold.kernel (%i) in (64) {
      %b = tenfold.load %tmp[%i] : memref<64xf32>
      %c = tenfold.divide %b, %m : f32
      tenfold.store %c, %new[%i] : memref<64xf32>
    }
    scf.yield %next : memref<?xf32>
  }
  return %r : memref<?xf32>
}
