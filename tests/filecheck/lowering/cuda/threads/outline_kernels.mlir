// RUN: tenfold-opt %s -p tenfold-cuda-outline-kernels | filecheck %s
// RUN: tenfold-opt %s -p tenfold-cuda-outline-kernels,tenfold-cuda-outline-kernels | filecheck %s

// The host needs the extent, so it passes that. The scalar stays on the device.
// CHECK-LABEL: @sink
// CHECK-NEXT: %n = arith.addi %a, %b
// CHECK-NEXT: tenfold.gpu.launch args(%y : memref<?xf32>, %n : index, %x : memref<?xf32>)
// CHECK-NEXT:   %s = tenfold.gpu.scalar %x
// CHECK-NEXT:   %square = arith.mulf %s, %s
// CHECK-NEXT:   memref.store %square, %y[%n]
// CHECK-NEXT: }
// CHECK-NEXT: func.return
func.func @sink(%x: memref<?xf32>, %y: memref<?xf32>, %a: index, %b: index) {
  %n = arith.addi %a, %b : index
  %s = tenfold.gpu.scalar %x : memref<?xf32>
  %square = arith.mulf %s, %s : f32
  tenfold.gpu.launch (%block, %thread) in (%n, 1) {
    memref.store %square, %y[%n] : memref<?xf32>
  }
  return
}

// The host downloads what it branches on, and then passes that too.
// CHECK-LABEL: @branch
// CHECK-NEXT: %flag = tenfold.gpu.scalar %x
// CHECK-NEXT: scf.if %flag
// CHECK-NEXT:   tenfold.gpu.launch args(%flag : i1, %y : memref<?xi1>)
// CHECK-NEXT:     memref.store %flag
func.func @branch(%x: memref<?xi1>, %y: memref<?xi1>, %n: index) {
  %flag = tenfold.gpu.scalar %x : memref<?xi1>
  scf.if %flag {
    tenfold.gpu.launch (%block, %thread) in (%n, 1) {
      memref.store %flag, %y[%block] : memref<?xi1>
    }
  }
  return
}

// The host divides once for all threads. A constant is never a parameter.
// CHECK-LABEL: @indices
// CHECK:      %half = arith.divui %n, %two
// CHECK-NEXT: tenfold.gpu.launch args(%half : index, %v : f32, %y : memref<?xf32>)
// CHECK-NEXT:   %[[TWO:\w+]] = arith.constant 2
// CHECK-NEXT:   %shared = tenfold.gpu.shared(%[[TWO]])
func.func @indices(%y: memref<?xf32>, %v: f32, %n: index) {
  %two = arith.constant 2 : index
  %half = arith.divui %n, %two : index
  tenfold.gpu.launch (%block, %thread) in (%n, 1) {
    %shared = tenfold.gpu.shared(%two) : memref<?xf32>
    %i = arith.addi %half, %two : index
    memref.store %v, %y[%i] : memref<?xf32>
  }
  return
}
