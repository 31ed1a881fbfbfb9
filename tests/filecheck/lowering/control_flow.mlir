// RUN: tenfold-opt %s -p tenfold-store-values,tenfold-form-kernels,tenfold-merge-kernels,tenfold-generalize,tenfold-lower-kernels,tenfold-assign-buffers | filecheck %s

// Two buffers that swap never meet, so the shifted copy needs no temporary.
// CHECK-LABEL: private @swapped.body
// CHECK-NOT:   memref.alloc
// CHECK:       func.return
func.func @swapped(%x: memref<9xf32>, %y: memref<9xf32>, %zero: i64, %n: i64, %one: i64) {
  %a = tenfold.view %x : memref<9xf32> -> memref<?xf32>
  %b = tenfold.view %y : memref<9xf32> -> memref<?xf32>
  %c, %d = scf.for %i = %zero to %n step %one iter_args(%p = %a, %q = %b) -> (memref<?xf32>, memref<?xf32>) : i64 {
    %from = tenfold.view %p : memref<?xf32> -> memref<8xf32>
    %to = tenfold.view %q : memref<?xf32> -> memref<8xf32, strided<[1], offset: 1>>
    %values = tenfold.read %from : memref<8xf32>
    tenfold.write %values, %to : memref<8xf32, strided<[1], offset: 1>>
    scf.yield %q, %p : memref<?xf32>, memref<?xf32>
  }
  return
}

// From the second trip on, both are one buffer.
// CHECK-LABEL: private @joined.body
// CHECK:       scf.for
// CHECK:         %tmp = memref.alloc
// CHECK:         memref.dealloc %p
// CHECK:         memref.dealloc %tmp
// CHECK-NEXT:    scf.yield %q, %q
func.func @joined(%x: memref<9xf32>, %y: memref<9xf32>, %zero: i64, %n: i64, %one: i64) {
  %a = tenfold.view %x : memref<9xf32> -> memref<?xf32>
  %b = tenfold.view %y : memref<9xf32> -> memref<?xf32>
  %c, %d = scf.for %i = %zero to %n step %one iter_args(%p = %a, %q = %b) -> (memref<?xf32>, memref<?xf32>) : i64 {
    %from = tenfold.view %p : memref<?xf32> -> memref<8xf32>
    %to = tenfold.view %q : memref<?xf32> -> memref<8xf32, strided<[1], offset: 1>>
    %values = tenfold.read %from : memref<8xf32>
    tenfold.write %values, %to : memref<8xf32, strided<[1], offset: 1>>
    scf.yield %q, %q : memref<?xf32>, memref<?xf32>
  }
  return
}

// Rows a fixed distance apart do not meet, and the body gives the result's extent.
// CHECK-LABEL: func.func @rows(
// CHECK:       %[[N:\w+]] = func.call @rows.body
// CHECK-NEXT:  tenfold.view %x (%[[N]])
// CHECK-LABEL: private @rows.body
// CHECK-NOT:   memref.alloc
// CHECK:       tenfold.size [%factor * %k]
// CHECK-NOT:   memref.alloc
// CHECK:       func.return
func.func @rows(%x: memref<9x8xf32>, %k: i64) -> memref<?xf32, strided<[1]>> {
  %here = tenfold.size [8 * %k]
  %below = tenfold.size [8 * %k + 8]
  %from = tenfold.view %x (%here) : memref<9x8xf32> -> memref<8xf32, strided<[1], offset: ?>>
  %to = tenfold.view %x (%below) : memref<9x8xf32> -> memref<8xf32, strided<[1], offset: ?>>
  %values = tenfold.read %from : memref<8xf32, strided<[1], offset: ?>>
  tenfold.write %values, %to : memref<8xf32, strided<[1], offset: ?>>
  %length = tenfold.size [%k + 1]
  %start = tenfold.view %x (%length) : memref<9x8xf32> -> memref<?xf32, strided<[1]>>
  return %start : memref<?xf32, strided<[1]>>
}
