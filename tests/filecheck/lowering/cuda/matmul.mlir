// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cuda-matmul | filecheck %s
// RUN: tenfold-opt %s -p "tenfold-lower-kernels,tenfold-cuda-matmul{sm=75}" | filecheck %s --check-prefix=OLD

// CHECK-LABEL:    @plain_cores
// CHECK:          tenfold.gpu.launch
// CHECK-NEXT:       tenfold.gpu.claim_registers
// CHECK:            scf.for %next
// The next K-tile is fetched before this one is multiplied, and stored afterwards.
// CHECK:              vector.transfer_read %a_view{{.*}} vector<4xf32>
// CHECK:              vector.transfer_read %b_view{{.*}} vector<4xf32>
// CHECK:              tenfold.gpu.load_shared {{.*}} -> vector<4xf32>
// CHECK-COUNT-16:     vector.fma {{.*}} : vector<64xf32>
// CHECK:              tenfold.gpu.store_shared {{.*}} : vector<1xf32>
// CHECK-COUNT-2:      tenfold.gpu.store_shared {{.*}} : vector<4xf32>
// CHECK-NEXT:         tenfold.gpu.barrier
// CHECK:            scf.for %band
// CHECK:              %[[SUM:\w+]] = memref.load %shared_view
// CHECK:              %[[E:\w+]] = math.exp %[[SUM]]
// CHECK-NEXT:         memref.store %[[E]], %c_view
// CHECK-NEXT:       } {vector = #tenfold.width<4>}
// The two smaller tilings.
// CHECK-COUNT-2:  tenfold.gpu.launch
// CHECK-NOT:      tenfold.contract
func.func @plain_cores(%a: memref<?xf32>, %b: memref<?xf32>, %c: memref<?xf32>, %n: index) {
  tenfold.kernel (%i, %j) in (%n, %n) {
    %s = tenfold.kernel add (%k) in (%n) {
      %x = tenfold.load %a[%n * %i + %k] : memref<?xf32>
      %y = tenfold.load %b[%n * %k + %j] : memref<?xf32>
      %p = tenfold.contract %x, %y : f32
      tenfold.yield %p : f32
    }
    %e = tenfold.exp %s : f32
    tenfold.store %e, %c[%n * %i + %j] : memref<?xf32>
  }
  return
}

// CHECK-LABEL:    @tensor_cores
// CHECK-NOT:      tenfold.convert
// CHECK-COUNT-4:  tenfold.gpu.load_matrices %shared[%{{\w+}}] : memref<{{\d+}}xf32> -> vector<8xf16>
// CHECK-COUNT-2:  tenfold.gpu.load_matrices %shared[%{{\w+}}] transposed
// CHECK-COUNT-16: tenfold.gpu.mma {{.*}} : vector<8xf16>, vector<4xf16>, vector<4xf32>
// OLD-LABEL:      @tensor_cores
// OLD:            tenfold.convert {{.*}} : vector<4xf16> -> vector<4xf32>
// OLD:            vector.fma
// OLD-NOT:        tenfold.gpu.mma
func.func @tensor_cores(%a: memref<?xf16>, %b: memref<?xf16>, %c: memref<?xf32>, %n: index) {
  tenfold.kernel (%i, %j) in (%n, %n) {
    %s = tenfold.kernel add (%k) in (%n) {
      %x = tenfold.load %a[%n * %i + %k] : memref<?xf16>
      %y = tenfold.load %b[%n * %k + %j] : memref<?xf16>
      %u = tenfold.convert %x : f16 -> f32
      %v = tenfold.convert %y : f16 -> f32
      %p = tenfold.contract %u, %v : f32
      tenfold.yield %p : f32
    }
    tenfold.store %s, %c[%n * %i + %j] : memref<?xf32>
  }
  return
}

// CHECK-LABEL:    @an_expression_is_stored_first
// CHECK:          %[[E:\w+]] = math.exp
// CHECK-NEXT:     memref.store %[[E]], %stored_view
// CHECK:          tenfold.gpu.launch
// CHECK:          vector.transfer_read %stored_view
// CHECK-NOT:      math.exp
func.func @an_expression_is_stored_first(%a: memref<?xf64>, %c: memref<?xf64>, %n: index) {
  tenfold.kernel (%i, %j) in (%n, %n) {
    %s = tenfold.kernel add (%k) in (%n) {
      %x = tenfold.load %a[%n * %i + %k] : memref<?xf64>
      %y = tenfold.load %a[%n * %k + %j] : memref<?xf64>
      %e = tenfold.exp %x : f64
      %p = tenfold.contract %e, %y : f64
      tenfold.yield %p : f64
    }
    tenfold.store %s, %c[%n * %i + %j] : memref<?xf64>
  }
  return
}

// One factor depends on both the row and the column.
// CHECK-LABEL:    @another_form_stays_a_fold
// CHECK-NOT:      tenfold.gpu.launch
// CHECK-NOT:      tenfold.contract
// CHECK:          arith.mulf
// CHECK:          #tenfold.reduction<add>
func.func @another_form_stays_a_fold(%a: memref<?xf32>, %c: memref<?xf32>, %n: index) {
  tenfold.kernel (%i, %j) in (%n, %n) {
    %s = tenfold.kernel add (%k) in (%n) {
      %x = tenfold.load %a[%n * %i + %j + %k] : memref<?xf32>
      %y = tenfold.load %a[%k] : memref<?xf32>
      %p = tenfold.contract %x, %y : f32
      tenfold.yield %p : f32
    }
    tenfold.store %s, %c[%n * %i + %j] : memref<?xf32>
  }
  return
}
