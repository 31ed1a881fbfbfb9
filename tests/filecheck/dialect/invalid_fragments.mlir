// RUN: tenfold-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: the memory must come from a tenfold.gpu.shared
func.func @f(%n: index, %m: memref<?xf32>) {
  tenfold.gpu.launch (%block, %thread) in (%n, 32) {
    %v = tenfold.gpu.load_shared %m[%n] : memref<?xf32> -> vector<4xf32>
  }
  return
}

// -----
// CHECK: vector<1xf32> is not one row of numbers, of [8, 16] bytes
func.func @f(%n: index, %v: vector<1xf32>) {
  tenfold.gpu.launch (%block, %thread) in (%n, 32) {
    %m = tenfold.gpu.shared : memref<64xf64>
    tenfold.gpu.store_shared %v, %m[%n] : vector<1xf32>, memref<64xf64>
  }
  return
}

// -----
// CHECK: the result is vector<4xf32>, but must hold 8 of f16 or bf16
func.func @f(%n: index) {
  tenfold.gpu.launch (%block, %thread) in (%n, 32) {
    %m = tenfold.gpu.shared : memref<64xf64>
    %v = tenfold.gpu.load_matrices %m[%n] transposed : memref<64xf64> -> vector<4xf32>
  }
  return
}

// -----
// CHECK: the right operand is vector<4xbf16>, but must be vector<4xf16>
func.func @f(%n: index, %a: vector<8xf16>, %b: vector<4xbf16>, %c: vector<4xf32>) {
  tenfold.gpu.launch (%block, %thread) in (%n, 32) {
    %d = tenfold.gpu.mma %a, %b, %c : vector<8xf16>, vector<4xbf16>, vector<4xf32>
  }
  return
}

// -----
// CHECK: tenfold.gpu.approximate_exp2 needs f32, but got vector<2xf64>
func.func @f(%n: index, %x: vector<2xf64>) {
  tenfold.gpu.launch (%block, %thread) in (%n, 32) {
    %y = tenfold.gpu.approximate_exp2 %x : vector<2xf64>
  }
  return
}

// -----
// CHECK: a multiprocessor runs from 1 to 32 blocks
func.func @f(%n: index) {
  tenfold.gpu.launch (%block, %thread) in (%n, 32) {
    tenfold.gpu.claim_registers for 0
  }
  return
}
