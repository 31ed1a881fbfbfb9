// RUN: tenfold-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: a block has one thread, or a power of two from 32 to 1024, but not 100
func.func @odd_block(%n: index) {
  tenfold.gpu.launch (%block, %thread) in (%n, 100) {
    tenfold.gpu.barrier
  }
  return
}

// -----
// CHECK: the size must come from outside the launch
func.func @a_size_for_each_thread(%n: index) {
  tenfold.gpu.launch (%block, %thread) in (%n, 256) {
    %tile = tenfold.gpu.shared (%thread) : memref<?xf32>
  }
  return
}

// -----
// CHECK: 'tenfold.gpu.barrier' expects ancestor op 'tenfold.gpu.launch'
func.func @on_the_host() {
  tenfold.gpu.barrier
  return
}
