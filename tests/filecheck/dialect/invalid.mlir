// RUN: tenfold-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: tenfold.exp is not defined on int32
func.func @wrong_kind(%x: i32) {
  %y = tenfold.exp %x : i32
  return
}

// -----
// CHECK: operand 1 is f64, but must be f32
func.func @no_promotion(%x: f32, %y: f64) {
  %z = "tenfold.add"(%x, %y) : (f32, f64) -> f32
  return
}

// -----
// CHECK: shape (3,) does not broadcast to (3, 4)
func.func @misaligned(%x: tensor<3xf32>) {
  %y = tenfold.broadcast %x : tensor<3xf32> -> tensor<3x4xf32>
  return
}

// -----
// CHECK: cannot read the bits of float32 as int64
func.func @wider(%x: f32) {
  %y = tenfold.bitcast %x : f32 -> i64
  return
}

// -----
// CHECK: elements 6 to 9 are outside a buffer of 8
func.func @view_past_the_end(%x: memref<8xf32>) {
  %v = tenfold.view %x : memref<8xf32> -> memref<4xf32, strided<[1], offset: 6>>
  return
}

// -----
// CHECK: would write an element twice
func.func @repeating_write(%x: memref<4xf32, strided<[0]>>, %a: tensor<4xf32>) {
  tenfold.write %a, %x : memref<4xf32, strided<[0]>>
  return
}

// -----
// CHECK: memref<2xf32> takes 8 bytes, but got 4
func.func @short_data() {
  %d = tenfold.data "0000803f" : memref<2xf32>
  return
}

// -----
// CHECK: is not dense
func.func @gaps() {
  %t = tenfold.alloc : memref<4xf32, strided<[2]>>
  return
}

// -----
// CHECK: exit is not a built-in exception
func.func @not_an_error(%ok: i1) {
  tenfold.check %ok else exit "no" : i1
  return
}

// -----
// CHECK: elements 1 to 8 are outside a buffer of 8
func.func @load_past_the_end(%x: memref<8xf32>) {
  tenfold.kernel (%i) in (8) {
    %a = tenfold.load %x[%i + 1] : memref<8xf32>
  }
  return
}

// -----
// CHECK: two iterations store to the same element
func.func @race(%x: memref<8xf32>, %a: f32) {
  tenfold.kernel (%i) in (8) {
    tenfold.store %a, %x[0] : memref<8xf32>
  }
  return
}

// -----
// CHECK: the blocks of scf.if do not take and give the types it carries
func.func @arms_differ(%c: i1, %a: f32, %b: f64) {
  %r = scf.if %c -> (f32) {
    scf.yield %a : f32
  } else {
    scf.yield %b : f64
  }
  return
}

// -----
// CHECK: scf.while needs blocks that end in scf.condition and scf.yield
func.func @no_condition(%a: f32) {
  %r = scf.while (%b = %a) : (f32) -> f32 {
    scf.yield %b : f32
  } do {
  ^bb0(%c: f32):
    scf.yield %c : f32
  }
  return
}

// -----
// CHECK: the indices reach outside tensor<8xf32>
func.func @slice_past_the_end(%x: tensor<8xf32>) {
  %y = tenfold.reindex %x [2 * d0 + 2] : tensor<8xf32> -> tensor<4xf32>
  return
}

// -----
// CHECK: but not by subtract
func.func @order_would_matter(%x: tensor<8xf32>) {
  %y = tenfold.reduce subtract %x [0] : tensor<8xf32>
  return
}

// -----
// CHECK: [1] are not axes of tensor<8xf32>
func.func @no_such_axis(%x: tensor<8xf32>) {
  %y = tenfold.scan add %x [1] : tensor<8xf32>
  return
}

// -----
// CHECK: the right operand is tensor<5x2xf32>, but must be tensor<4x2xf32>
func.func @inner_extents_differ(%a: tensor<3x4xf32>, %b: tensor<5x2xf32>) {
  %c = tenfold.matmul %a, %b : tensor<3x4xf32>, tensor<5x2xf32> -> tensor<3x2xf32>
  return
}

// -----
// CHECK: expected an index for each axis of memref<4x8xf32>
func.func @too_few_indices(%x: memref<4x8xf32>, %i: tensor<9xi64>) {
  %y = tenfold.gather %x[%i] : memref<4x8xf32> -> tensor<9xf32>
  return
}

// -----
// CHECK: a reduction needs a combiner and a yielded value for each result
func.func @yield_without_combiner(%a: f32) {
  %s = tenfold.kernel (%i) in (8) {
    tenfold.yield %a : f32
  }
  return
}

// -----

// CHECK: the type is tensor<4xf32>, but must be tensor<8xf32>
func.func @a_result_follows_from_the_reference(%x: memref<8xf32>) {
  %a = "tenfold.read"(%x) : (memref<8xf32>) -> tensor<4xf32>
  return
}

// -----

// CHECK: the value is f32, but must be tensor<8xf32>
func.func @an_earlier_operand_follows_from_it_too(%a: f32, %x: memref<8xf32>) {
  "tenfold.write"(%a, %x) : (f32, memref<8xf32>) -> ()
  return
}

// -----
// CHECK: expected the minimum or the maximum of a tensor
func.func @the_index_of_a_sum(%a: tensor<8xf32>) {
  %i = tenfold.arg_reduce add %a [0] : tensor<8xf32> -> i64
  return
}

// -----
// CHECK: an index is an i32 or an i64 after a minimum or a maximum
func.func @an_index_by_itself(%n: i64) {
  %i = tenfold.kernel index (%j) in (8) {
    tenfold.yield %n : i64
  }
  return
}

// -----
// CHECK: a store with a combiner must be in a sequential kernel
func.func @an_update_in_any_order(%x: memref<8xf32>, %a: f32) {
  tenfold.kernel (%j) in (8) {
    tenfold.store add %a, %x[%j] : memref<8xf32>
  }
  return
}
