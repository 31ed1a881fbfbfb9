// RUN: tenfold-opt %s -p tenfold-cuda-mark-persistent,tenfold-lower-kernels,tenfold-assign-buffers,tenfold-cuda-schedule,tenfold-cuda-map-threads,tenfold-cuda-outline-persistent | filecheck %s

// The second statement touches nothing of the first one's, so only the third waits.
// CHECK-LABEL: @barriers_follow_dependences
// CHECK:       tenfold.gpu.launch
// CHECK-NEXT:    %rank, %size = tenfold.gpu.join
// CHECK:         scf.for %t
// CHECK:           tenfold.gpu.sync grid
// CHECK:           memref.store %v, %x_view
// CHECK-NOT:       sync
// CHECK:           memref.store %v, %y_view
// CHECK:           tenfold.gpu.sync grid
// CHECK:           memref.load %x_view
// CHECK:           tenfold.gpu.poll grid
// CHECK:       tenfold.gpu.receive
func.func @barriers_follow_dependences(%x: memref<5000xf32>, %y: memref<5000xf32>, %z: memref<5000xf32>, %v: f32, %n: i64) {
  scf.for %t = %n to %n step %n : i64 {
    tenfold.kernel (%i) in (5000) {
      tenfold.store %v, %x[%i] : memref<5000xf32>
    }
    tenfold.kernel (%i) in (5000) {
      tenfold.store %v, %y[%i] : memref<5000xf32>
    }
    tenfold.kernel (%i) in (4999) {
      %a = tenfold.load %x[%i + 1] : memref<5000xf32>
      tenfold.store %a, %z[%i] : memref<5000xf32>
    }
  }
  return
}

// Two buffers take turns, and the host learns which one holds the result.
// CHECK-LABEL: @a_carried_buffer
// CHECK:       scf.for %t = {{.*}} iter_args(%[[OLD:\w+]] = %x)
// CHECK:         tenfold.gpu.free_buffer %[[A:\w+]], %[[B:\w+]] besides %[[OLD]]
// CHECK:       tenfold.gpu.post
// CHECK:       tenfold.gpu.receive among %x, %[[A]], %[[B]]
func.func @a_carried_buffer(%x: memref<?xf32>, %n: i64) -> memref<?xf32> {
  %last = scf.for %t = %n to %n step %n iter_args(%old = %x) -> (memref<?xf32>) : i64 {
    %size = tenfold.size [64]
    %new = tenfold.alloc(%size) : memref<?xf32>
    scf.yield %new : memref<?xf32>
  }
  return %last : memref<?xf32>
}
