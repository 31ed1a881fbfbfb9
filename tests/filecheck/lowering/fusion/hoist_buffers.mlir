// RUN: tenfold-opt %s -p tenfold-hoist-buffers | filecheck %s

// CHECK-LABEL: @only_small_temporaries_of_a_fixed_size_move
// CHECK-NEXT:  %small = tenfold.alloc
// CHECK-NEXT:  scf.for
// CHECK-NEXT:    scf.for
// CHECK-NEXT:      %large = tenfold.alloc
// CHECK-NEXT:      %size = tenfold.size [%j]
// CHECK-NEXT:      %growing = tenfold.alloc
// CHECK:         %handed = tenfold.alloc
func.func @only_small_temporaries_of_a_fixed_size_move(%x: memref<?xf32>, %zero: i64, %n: i64, %one: i64) {
  %last = scf.for %i = %zero to %n step %one iter_args(%p = %x) -> (memref<?xf32>) : i64 {
    scf.for %j = %zero to %n step %one : i64 {
      %small = tenfold.alloc : memref<100xf32>
      %large = tenfold.alloc : memref<1000000xf32>
      %size = tenfold.size [%j]
      %growing = tenfold.alloc(%size) : memref<?xf32>
    }
    %handed = tenfold.alloc : memref<100xf32>
    %buffer = tenfold.view %handed : memref<100xf32> -> memref<?xf32>
    scf.yield %buffer : memref<?xf32>
  }
  return
}
