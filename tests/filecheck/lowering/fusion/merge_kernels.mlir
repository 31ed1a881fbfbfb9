// RUN: tenfold-opt %s -p tenfold-merge-kernels | filecheck %s

// CHECK-LABEL: @a_temporary_disappears
// CHECK-NEXT:  tenfold.kernel (%i) in (8) {
// CHECK-NEXT:    %[[A:\w+]] = tenfold.load %x[%i]
// CHECK-NEXT:    %[[E:\w+]] = tenfold.exp %[[A]]
// CHECK-NEXT:    %[[S:\w+]] = tenfold.add %[[E]], %[[A]]
// CHECK-NEXT:    tenfold.store %[[S]], %x[%i]
// CHECK-NEXT:  }
// CHECK-NEXT:  return
func.func @a_temporary_disappears(%x: memref<8xf32>) {
  %t = tenfold.alloc : memref<8xf32>
  tenfold.kernel (%i) in (8) {
    %a = tenfold.load %x[%i] : memref<8xf32>
    %e = tenfold.exp %a : f32
    tenfold.store %e, %t[%i] : memref<8xf32>
  }
  tenfold.kernel (%i) in (8) {
    %e = tenfold.load %t[%i] : memref<8xf32>
    %a = tenfold.load %x[%i] : memref<8xf32>
    %s = tenfold.add %e, %a : f32
    tenfold.store %s, %x[%i] : memref<8xf32>
  }
  return
}

// CHECK-LABEL: @a_reversed_load_must_wait
// CHECK-COUNT-2: tenfold.kernel
func.func @a_reversed_load_must_wait(%x: memref<8xf32>, %y: memref<8xf32>) {
  tenfold.kernel (%i) in (8) {
    %a = tenfold.load %y[%i] : memref<8xf32>
    tenfold.store %a, %x[%i] : memref<8xf32>
  }
  tenfold.kernel (%i) in (8) {
    %a = tenfold.load %x[-1 * %i + 7] : memref<8xf32>
    tenfold.store %a, %y[%i] : memref<8xf32>
  }
  return
}

// CHECK-LABEL: @equal_sizes_alone_do_not_merge
// CHECK-COUNT-2: tenfold.kernel
func.func @equal_sizes_alone_do_not_merge(%x: memref<8xf32>, %y: memref<8xf32>, %s: f32) {
  tenfold.kernel (%i) in (8) {
    tenfold.store %s, %x[%i] : memref<8xf32>
  }
  tenfold.kernel (%i) in (8) {
    tenfold.store %s, %y[%i] : memref<8xf32>
  }
  return
}

// CHECK-LABEL: @an_argument_is_not_written_before_a_check_ends
// CHECK-COUNT-2: tenfold.kernel
func.func @an_argument_is_not_written_before_a_check_ends(%x: memref<8xi1>) {
  tenfold.kernel (%i) in (8) {
    %a = tenfold.load %x[%i] : memref<8xi1>
    tenfold.check %a else ValueError "bad" : i1
  }
  tenfold.kernel (%i) in (8) {
    %a = tenfold.load %x[%i] : memref<8xi1>
    %b = tenfold.invert %a : i1
    tenfold.store %b, %x[%i] : memref<8xi1>
  }
  return
}

// CHECK-LABEL: @a_row_s_sum_and_its_use_share_the_outer_axis
// CHECK-NEXT:  tenfold.kernel (%i) in (9) {
// CHECK-NEXT:    %[[SUM:\w+]] = tenfold.kernel add
// CHECK:         tenfold.kernel (%{{\w+}}) in (8) {
// CHECK-NEXT:      tenfold.store %[[SUM]], %x
func.func @a_row_s_sum_and_its_use_share_the_outer_axis(%x: memref<72xf32>) {
  %t = tenfold.alloc : memref<9xf32>
  tenfold.kernel (%i) in (9) {
    %s = tenfold.kernel add (%j) in (8) {
      %a = tenfold.load %x[8 * %i + %j] : memref<72xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %t[%i] : memref<9xf32>
  }
  tenfold.kernel (%i, %j) in (9, 8) {
    %s = tenfold.load %t[%i] : memref<9xf32>
    tenfold.store %s, %x[8 * %i + %j] : memref<72xf32>
  }
  return
}

// The same by columns may be fused, but should not: it would stride across memory.
// CHECK-LABEL: @columns_stay_apart
// CHECK:       tenfold.kernel (%i) in (8)
// CHECK:       tenfold.kernel (%{{\w+}}, %{{\w+}}) in (9, 8)
func.func @columns_stay_apart(%x: memref<72xf32>) {
  %t = tenfold.alloc : memref<8xf32>
  tenfold.kernel (%i) in (8) {
    %s = tenfold.kernel add (%j) in (9) {
      %a = tenfold.load %x[%i + 8 * %j] : memref<72xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %t[%i] : memref<8xf32>
  }
  tenfold.kernel (%i, %j) in (9, 8) {
    %s = tenfold.load %t[%j] : memref<8xf32>
    tenfold.store %s, %x[8 * %i + %j] : memref<72xf32>
  }
  return
}

// CHECK-LABEL: @interleaved_stores
// CHECK:       tenfold.kernel
// CHECK-NEXT:    tenfold.store
// CHECK-NEXT:    tenfold.store
func.func @interleaved_stores(%z: memref<16xf32>, %real: f32, %imag: f32) {
  tenfold.kernel (%i) in (8) {
    tenfold.store %real, %z[2 * %i] : memref<16xf32>
  }
  tenfold.kernel (%i) in (8) {
    tenfold.store %imag, %z[2 * %i + 1] : memref<16xf32>
  }
  return
}
