// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-assign-buffers,tenfold-cuda-schedule,tenfold-cuda-map-threads | filecheck %s

// CHECK-LABEL: @a_thread_for_each_point
// CHECK:       tenfold.gpu.launch (%block, %thread) in (%{{\w+}}, 256) {
// CHECK:         %is_active = arith.cmpi slt, %[[POINT:\w+]], %n
// CHECK-NEXT:    scf.if %is_active {
// CHECK-NEXT:      memref.store %v, %y_view[%[[POINT]]]
func.func @a_thread_for_each_point(%y: memref<?xf32>, %v: f32, %n: index) {
  tenfold.kernel (%i) in (%n) {
    tenfold.store %v, %y[2 * %i] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @a_team_combines_and_one_member_stores
// CHECK:       %[[OWN:\w+]] = scf.for %j
// CHECK:       %[[ALL:\w+]] = tenfold.gpu.all_reduce add %[[OWN]] over
// CHECK:       scf.if
// CHECK-NEXT:    memref.store %[[ALL]]
func.func @a_team_combines_and_one_member_stores(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel (%i) in (%n) {
    %s = tenfold.kernel add (%j) in (%m) {
      %a = tenfold.load %x[%m * %i + %j] : memref<?xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[%i] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @a_row_is_shared_if_it_fits
// CHECK:       %rows = tenfold.alloc
// CHECK:       %[[SHARED:\w+]] = tenfold.gpu.shared
// CHECK-NEXT:  arith.select %fit, %[[SHARED]], %rows
// CHECK:       scf.for %j
// CHECK:       tenfold.gpu.barrier
// CHECK:       scf.for %k
func.func @a_row_is_shared_if_it_fits(%x: memref<?xf32>, %n: index, %m: index) {
  tenfold.kernel (%i) in (%n) {
    %row = tenfold.alloc (%m) : memref<?xf32>
    tenfold.kernel (%j) in (%m) {
      %a = tenfold.load %x[%m * %i + %j] : memref<?xf32>
      tenfold.store %a, %row[%j] : memref<?xf32>
    }
    tenfold.kernel (%k) in (%m) {
      %b = tenfold.load %row[%k] : memref<?xf32>
      tenfold.store %b, %x[%m * %i + %k] : memref<?xf32>
    }
  }
  return
}
