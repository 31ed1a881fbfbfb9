// RUN: tenfold-opt %s -p tenfold-cuda-mark-lone-folds | filecheck %s

// CHECK-LABEL: @many_points_walk_one_array
// CHECK-NEXT: tenfold.kernel (%i)
// CHECK-NEXT:   tenfold.load %points[%i]
// CHECK-NEXT:   tenfold.kernel minimum
// CHECK:        } {strategy = #tenfold.per_thread<8>}
func.func @many_points_walk_one_array(%points: memref<2000000xf32>, %centres: memref<64xf32>, %y: memref<2000000xf32>) {
  tenfold.kernel (%i) in (2000000) {
    %least = tenfold.kernel minimum (%j) in (64) {
      %p = tenfold.load %points[%i] : memref<2000000xf32>
      %c = tenfold.load %centres[%j] : memref<64xf32>
      %d = tenfold.subtract %p, %c : f32
      tenfold.yield %d : f32
    }
    tenfold.store %least, %y[%i] : memref<2000000xf32>
  }
  return
}

// CHECK-LABEL: @a_row_is_computed_again
// CHECK-NOT:  %row
// CHECK:      tenfold.kernel add (%k)
// CHECK-NEXT:   tenfold.load %centres[%k]
// CHECK-NOT:  %row
// CHECK:      } {strategy = #tenfold.per_thread<1>}
func.func @a_row_is_computed_again(%points: memref<70000xf32>, %centres: memref<64xf32>, %y: memref<70000xf32>) {
  tenfold.kernel (%i) in (70000) {
    %row = tenfold.alloc : memref<64xf32>
    %least = tenfold.kernel minimum (%j) in (64) {
      %p = tenfold.load %points[%i] : memref<70000xf32>
      %c = tenfold.load %centres[%j] : memref<64xf32>
      %d = tenfold.subtract %p, %c : f32
      tenfold.store %d, %row[%j] : memref<64xf32>
      tenfold.yield %d : f32
    }
    %sum = tenfold.kernel add (%k) in (64) {
      %e = tenfold.load %row[%k] : memref<64xf32>
      %f = tenfold.subtract %e, %least : f32
      tenfold.yield %f : f32
    }
    tenfold.store %sum, %y[%i] : memref<70000xf32>
  }
  return
}

// CHECK-LABEL: @rows_of_their_own_need_teams
// CHECK-NOT:  #tenfold.per_thread
func.func @rows_of_their_own_need_teams(%x: memref<70000x64xf32>, %y: memref<70000xf32>) {
  tenfold.kernel (%i) in (70000) {
    %least = tenfold.kernel minimum (%j) in (64) {
      %a = tenfold.load %x[64 * %i + %j] : memref<70000x64xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %least, %y[%i] : memref<70000xf32>
  }
  return
}
