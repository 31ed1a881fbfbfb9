// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cpu-tile{vector_bits=512} | filecheck %s

// CHECK-LABEL: @the_innermost_axis_is_the_vector_axis
// CHECK:       "scf.parallel"
// CHECK:         %stop = arith.minsi %{{\w+}}, %n
// CHECK-NEXT:    scf.for %i = %start to %stop
// CHECK:         } {vector = #tenfold.width<16, 8>}
func.func @the_innermost_axis_is_the_vector_axis(%x: memref<?xf64>, %s: f64, %n: index) {
  tenfold.kernel (%i) in (%n) {
    tenfold.store %s, %x[%i] : memref<?xf64>
  }
  return
}

// CHECK-LABEL: @a_tiny_axis_joins_the_next
// CHECK:       } {vector = #tenfold.width<3>}
// CHECK-NEXT:  } {vector = #tenfold.width<16,
func.func @a_tiny_axis_joins_the_next(%x: memref<?xf32>, %y: memref<?xf32>, %n: index) {
  tenfold.kernel (%i, %j) in (%n, 3) {
    %a = tenfold.load %x[%j] : memref<?xf32>
    tenfold.store %a, %y[3 * %i + %j] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @rows_move_inside_for_a_transposed_operand_that_is_written
// CHECK:       scf.for %j
// CHECK-NEXT:    scf.for %i
func.func @rows_move_inside_for_a_transposed_operand_that_is_written(%x: memref<?xf32>, %y: memref<?xf32>, %n: index) {
  tenfold.kernel (%i, %j) in (%n, %n) {
    %a = tenfold.load %x[%i + %n * %j] : memref<?xf32>
    tenfold.store %a, %y[%n * %i + %j] : memref<?xf32>
    %b = tenfold.negative %a : f32
    tenfold.store %b, %x[%i + %n * %j] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @a_transposed_operand_goes_through_a_buffer
// CHECK:       %staged = memref.alloc()
// CHECK:       %[[SQUARE:\w+]] = vector.transfer_read %x_view{{.*}} vector<4x4xf32>
// CHECK-NEXT:  vector.transfer_write %[[SQUARE]], %staged_view
// CHECK:       %[[EDGE:\w+]] = memref.load %x_view
// CHECK-NEXT:  memref.store %[[EDGE]], %staged_view
// CHECK:       scf.for %i
// CHECK-NEXT:    scf.for %j
// CHECK-NEXT:      memref.load %staged_view[%i, %j]
// CHECK:       memref.dealloc %staged
func.func @a_transposed_operand_goes_through_a_buffer(%x: memref<?xf32>, %y: memref<?xf32>, %n: index) {
  tenfold.kernel (%i, %j) in (%n, %n) {
    %a = tenfold.load %x[%i + %n * %j] : memref<?xf32>
    tenfold.store %a, %y[%n * %i + %j] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @a_row_s_fold_is_the_vector_axis
// CHECK:       } {iterator = #tenfold.reduction<add>, vector = #tenfold.width<64,
func.func @a_row_s_fold_is_the_vector_axis(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel (%i) in (%n) {
    %s = tenfold.kernel add (%j) in (%m) {
      %a = tenfold.load %x[%m * %i + %j] : memref<?xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[%i] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @a_column_s_fold_is_not
// CHECK:       } {iterator = #tenfold.reduction<add>}
// CHECK:       } {vector = #tenfold.width<64,
func.func @a_column_s_fold_is_not(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel (%i) in (%n) {
    %s = tenfold.kernel add (%j) in (%m) {
      %a = tenfold.load %x[%i + %n * %j] : memref<?xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[%i] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @an_inner_fold_down_columns
// CHECK:         } {iterator = #tenfold.reduction<add>}
// CHECK-NEXT:    memref.store
// CHECK-NEXT:  } {{.*}}#tenfold.width
func.func @an_inner_fold_down_columns(%v: memref<?xf32>, %y: memref<?xf32>) {
  tenfold.kernel (%i) in (12) {
    tenfold.kernel (%j) in (64) {
      %s = tenfold.kernel add (%k) in (100) {
        %a = tenfold.load %v[6400 * %i + %j + 64 * %k] : memref<?xf32>
        tenfold.yield %a : f32
      }
      tenfold.store %s, %y[64 * %i + %j] : memref<?xf32>
    }
  }
  return
}

// CHECK-LABEL: @each_lane_may_have_a_row_of_its_own
// CHECK:         } {iterator = #tenfold.reduction<minimum>}
// CHECK:       } {{.*}}#tenfold.width
func.func @each_lane_may_have_a_row_of_its_own(%c: memref<?xf32>, %y: memref<?xf32>, %n: index) {
  tenfold.kernel (%i) in (%n) {
    %row = tenfold.alloc : memref<64xf32>
    %s = tenfold.kernel minimum (%j) in (64) {
      %a = tenfold.load %c[3 * %j] : memref<?xf32>
      tenfold.store %a, %row[%j] : memref<64xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[%i] : memref<?xf32>
  }
  return
}
