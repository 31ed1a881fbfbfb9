// RUN: tenfold-opt %s -p tenfold-cuda-mark-persistent | filecheck %s

// The kernel before the loop joins it, and the buffer gets the most that its size can be.
// CHECK-LABEL: @small_statements
// CHECK:       scf.while
// CHECK-NEXT:    tenfold.kernel
// CHECK:         scf.for
// CHECK:           tenfold.alloc : memref<99xf32>
// CHECK:       attributes {strategy = #tenfold.persistent<1>}
func.func @small_statements(%y: memref<100xf32>, %v: f32) {
  %zero = tenfold.constant 0 : i64
  %one = tenfold.constant 1 : i64
  %n = tenfold.constant 100 : i64
  tenfold.kernel (%i) in (100) {
    tenfold.store %v, %y[%i] : memref<100xf32>
  }
  scf.for %t = %zero to %n step %one : i64 {
    %length = tenfold.size [%t]
    %tmp = tenfold.alloc(%length) : memref<?xf32>
    tenfold.kernel (%i) in (%length) {
      tenfold.store %v, %tmp[%i] : memref<?xf32>
    }
  }
  return
}

// CHECK-LABEL: @larger_ones_get_the_grid
// CHECK:       attributes {strategy = #tenfold.persistent<132>}
func.func @larger_ones_get_the_grid(%y: memref<50000xf32>, %v: f32, %n: i64) {
  scf.for %t = %n to %n step %n : i64 {
    tenfold.kernel (%i) in (50000) {
      tenfold.store %v, %y[%i] : memref<50000xf32>
    }
  }
  return
}

// CHECK-LABEL: @a_buffer_of_any_size
// CHECK-NOT:   persistent
func.func @a_buffer_of_any_size(%n: i64) {
  scf.for %t = %n to %n step %n : i64 {
    %length = tenfold.size [%t]
    %tmp = tenfold.alloc(%length) : memref<?xf32>
  }
  return
}
