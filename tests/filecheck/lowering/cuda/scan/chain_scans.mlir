// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cuda-split-scans,tenfold-cuda-chain-scans | filecheck %s

// Both chunks are loaded before the look-back, and wait for it as they were loaded.
// CHECK-LABEL: @two_chunks_for_each_thread
// CHECK:      %state = tenfold.alloc
// CHECK:      memref.store %{{\w+}}, %state_view
// CHECK:      tenfold.gpu.launch
// CHECK-NEXT:   %ticket = tenfold.gpu.ticket %state
// CHECK:        scf.if %is_whole -> (vector<2xi64>, vector<2xi32>, vector<2xi32>)
// CHECK:          vector.transfer_read %x_view{{.*}} {in_bounds = [true]}
// CHECK-NEXT:     vector.transfer_read %x_view{{.*}} {in_bounds = [true]}
// CHECK:        } else {
// CHECK:        %before = tenfold.gpu.look_back add %{{\w+}}, %state[%{{\w+}}, %ticket of %{{\w+}}]
// CHECK-NEXT:   %[[TERMS:\w+]] = tenfold.convert
// CHECK-NEXT:   %[[RUNNING:\w+]], %[[NEXT:\w+]] = tenfold.gpu.warp_scan add %before, %[[TERMS]]
// CHECK:          vector.transfer_write %[[RUNNING]], %y_view
// CHECK:        tenfold.gpu.warp_scan add %[[NEXT]],
// CHECK-NOT:  scf.for
func.func @two_chunks_for_each_thread(%x: memref<?xi32>, %y: memref<?xi64>, %n: index) {
  tenfold.kernel sequential (%i) in (%n) {
    %a = tenfold.load %x[%i] : memref<?xi32>
    %b = tenfold.convert %a : i32 -> i64
    %t = tenfold.running add %b : i64
    tenfold.store %t, %y[%i] : memref<?xi64>
  } {strategy = #tenfold.look_back<4>}
  return
}

// CHECK-LABEL: @a_product_of_floats_keeps_its_order
// CHECK-NOT:  tenfold.gpu
// CHECK:      return
func.func @a_product_of_floats_keeps_its_order(%x: memref<?xf32>, %y: memref<?xf32>, %n: index) {
  tenfold.kernel sequential (%i) in (%n) {
    %a = tenfold.load %x[%i] : memref<?xf32>
    %t = tenfold.running multiply %a : f32
    tenfold.store %t, %y[%i] : memref<?xf32>
  } {strategy = #tenfold.look_back<4>}
  return
}
