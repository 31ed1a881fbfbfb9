// RUN: tenfold-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: 'numpy.load' is not a function that tenfold calls
func.func @not_in_the_table(%x: memref<4xf32>) {
  %y = tenfold.alloc : memref<4xf32>
  tenfold.library "numpy.load" "in0" ins(%x[0][4][1] : memref<4xf32>) outs(%y[0][4][1] : memref<4xf32>)
  return
}

// -----
// CHECK: the arguments of a library call must be literals and its inputs
func.func @an_expression(%x: memref<4xf32>) {
  %y = tenfold.alloc : memref<4xf32>
  tenfold.library "numpy.sort" "in0, axis=len(in0)" ins(%x[0][4][1] : memref<4xf32>) outs(%y[0][4][1] : memref<4xf32>)
  return
}

// -----
// CHECK: is not a list of arguments
func.func @a_second_call(%x: memref<4xf32>) {
  %y = tenfold.alloc : memref<4xf32>
  tenfold.library "numpy.sort" "in0)(in0" ins(%x[0][4][1] : memref<4xf32>) outs(%y[0][4][1] : memref<4xf32>)
  return
}

// -----
// CHECK: a library call cannot take `overwrite_input`
func.func @writes_an_input(%x: memref<4xf32>) {
  %y = tenfold.alloc : memref<f32>
  tenfold.library "numpy.median" "in0, overwrite_input=True" ins(%x[0][4][1] : memref<4xf32>) outs(%y[0][][] : memref<f32>)
  return
}

// -----
// CHECK: the arguments name more than the 1 inputs
func.func @missing_input(%x: memref<4xf32>) {
  %y = tenfold.alloc : memref<4xi1>
  tenfold.library "numpy.isin" "in0, in1" ins(%x[0][4][1] : memref<4xf32>) outs(%y[0][4][1] : memref<4xi1>)
  return
}

// -----
// CHECK: elements 0 to 7 are outside a buffer of 7
func.func @no_room_for_the_last_imaginary_part(%x: memref<4xf32>) {
  %y = tenfold.alloc : memref<7xf32>
  tenfold.library "numpy.fft.fft" "in0" ins(%x[0][4][1] : memref<4xf32>) outs(%y[0][4][2] complex : memref<7xf32>)
  return
}

// -----
// CHECK: each output must be an allocation of its own
func.func @in_place(%x: memref<4xf32>) {
  tenfold.library "numpy.sort" "in0" ins(%x[0][4][1] : memref<4xf32>) outs(%x[0][4][1] : memref<4xf32>)
  return
}

// -----
// CHECK: the length of partial outputs needs a last output of one i64
func.func @no_length(%x: memref<4xf32>) {
  %y = tenfold.alloc : memref<4xf32>
  tenfold.library "numpy.unique" "in0" ins(%x[0][4][1] : memref<4xf32>) outs(%y[0][4][1] partial 0 : memref<4xf32>)
  return
}

// -----
// CHECK: expected a mask of i1 and indices of i64, each with a stride of 1
func.func @a_strided_mask(%x: memref<8xi1>) {
  %y = tenfold.alloc : memref<4xi64>
  tenfold.nonzero ins(%x[0][4][2] : memref<8xi1>) outs(%y[0][4][1] : memref<4xi64>)
  return
}
