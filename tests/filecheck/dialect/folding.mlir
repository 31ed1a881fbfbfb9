// RUN: tenfold-opt %s -p canonicalize,cse | filecheck %s

// CHECK-LABEL: @constants_fold_as_numpy_computes
// CHECK-DAG:   tenfold.constant 44 : ui8
// CHECK-DAG:   tenfold.constant 4.400000e+01 : f32
// CHECK-DAG:   tenfold.constant 0 : ui8
// CHECK-NOT:   tenfold.add
func.func @constants_fold_as_numpy_computes() -> (ui8, f32, ui8) {
  %a = tenfold.constant 150 : ui8
  %zero = tenfold.constant 0 : ui8
  %sum = tenfold.add %a, %a : ui8
  %real = tenfold.convert %sum : ui8 -> f32
  %quotient = tenfold.floor_divide %a, %zero : ui8
  return %sum, %real, %quotient : ui8, f32, ui8
}

// CHECK-LABEL: @no_algebra
// CHECK:       tenfold.add
// CHECK:       tenfold.multiply
func.func @no_algebra(%x: f32) -> (f32, f32) {
  %zero = tenfold.constant 0.0 : f32
  %a = tenfold.add %x, %zero : f32
  %b = tenfold.multiply %x, %zero : f32
  return %a, %b : f32, f32
}

// CHECK-LABEL: @identities
// CHECK-NEXT:  return %x
func.func @identities(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %a = tenfold.broadcast %x : tensor<4xf32> -> tensor<4xf32>
  %b = tenfold.convert %a : tensor<4xf32> -> tensor<4xf32>
  %yes = tenfold.constant true
  %all = tenfold.broadcast %yes : i1 -> tensor<4xi1>
  %c = tenfold.select %all, %b, %y : tensor<4xf32>
  return %c : tensor<4xf32>
}

// CHECK-LABEL: @reads_do_not_merge_across_a_write
// CHECK-NEXT:  tenfold.read
// CHECK-NEXT:  tenfold.write
// CHECK-NEXT:  tenfold.read
// CHECK-NEXT:  return
func.func @reads_do_not_merge_across_a_write(%x: memref<4xf32>, %y: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %a = tenfold.read %x : memref<4xf32>
  %b = tenfold.read %x : memref<4xf32>
  tenfold.write %y, %x : memref<4xf32>
  %c = tenfold.read %x : memref<4xf32>
  return %a, %b, %c : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}
