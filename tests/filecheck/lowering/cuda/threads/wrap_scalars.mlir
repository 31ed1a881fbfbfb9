// RUN: tenfold-opt %s -p tenfold-lower-kernels,tenfold-cuda-wrap-scalars | filecheck %s

// The loaded value crosses to the next nest in memory. The product of arguments needs no kernel.
// CHECK:      %square = arith.mulf %s, %s
// CHECK:      %box = tenfold.alloc
// CHECK:      tenfold.gpu.launch {{.*}}, 1) {
// CHECK-NEXT:   %a = memref.load %first[]
// CHECK-NEXT:   %b = arith.addf %a, %square
// CHECK-NEXT:   memref.store %b, %box_view[]
// CHECK-NEXT: }
// CHECK-NEXT: %[[B:\w+]] = tenfold.gpu.scalar %box
// CHECK:      scf.for %i =
// CHECK-NEXT:   memref.store %[[B]], %y_view[%i]
func.func @fill(%x: memref<?xf32>, %y: memref<?xf32>, %s: f32, %n: index) {
  %square = arith.mulf %s, %s : f32
  %first = memref.reinterpret_cast %x to offset: [0], sizes: [], strides: [] : memref<?xf32> to memref<f32>
  %a = memref.load %first[] : memref<f32>
  %b = arith.addf %a, %square : f32
  tenfold.kernel (%i) in (%n) {
    tenfold.store %b, %y[%i] : memref<?xf32>
  }
  return
}

// The host drives a loop with a kernel. It carries the count itself, and the total in a box.
// CHECK-LABEL: @accumulate
// CHECK:      scf.for %t = {{.*}} -> (i64, memref<?xf32>)
// CHECK-NEXT:   tenfold.gpu.scalar %total
// CHECK:        scf.for %i =
// CHECK:        %more = tenfold.add %count, %step
// CHECK:        tenfold.gpu.launch
// CHECK-NEXT:     %a = memref.load
// CHECK-NEXT:     %sum = tenfold.add
// CHECK-NEXT:     memref.store %sum
// CHECK:        scf.yield %more, %box
func.func @accumulate(%x: memref<?xf32>, %s: f32, %n: index, %start: i64, %stop: i64, %step: i64) {
  %r:2 = scf.for %t = %start to %stop step %step iter_args(%count = %start, %total = %s) -> (i64, f32) : i64 {
    tenfold.kernel (%i) in (%n) {
      tenfold.store %total, %x[%i] : memref<?xf32>
    }
    %more = tenfold.add %count, %step : i64
    %a = tenfold.load %x[0] : memref<?xf32>
    %sum = tenfold.add %total, %a : f32
    scf.yield %more, %sum : i64, f32
  }
  return
}

// A loop with no kernel goes into the launch. The host makes a check of its own values itself.
// CHECK-LABEL: @elements
// CHECK-NEXT: tenfold.check %ok
// CHECK:      tenfold.gpu.launch {{.*}}, 1) {
// CHECK-NEXT:   scf.for %t =
func.func @elements(%x: memref<?xf32>, %s: f32, %ok: i1, %start: i64, %stop: i64, %step: i64) {
  tenfold.check %ok else ValueError "bad" : i1
  scf.for %t = %start to %stop step %step : i64 {
    %at = tenfold.size [%t]
    tenfold.store %s, %x[%at] : memref<?xf32>
  }
  return
}
