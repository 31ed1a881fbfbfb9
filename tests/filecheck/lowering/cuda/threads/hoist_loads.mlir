// RUN: tenfold-opt %s -p tenfold-cuda-hoist-loads | filecheck %s

// CHECK-LABEL: @a_load_passes_a_division_with_its_index
// CHECK:       %a = memref.load
// CHECK-NEXT:  %next = arith.addi
// CHECK-NEXT:  %b = memref.load
// CHECK-NEXT:  %p = tenfold.divide
// CHECK-NEXT:  %q = tenfold.divide
func.func @a_load_passes_a_division_with_its_index(%x: memref<?xf32>, %m: f32, %n: index) {
  tenfold.gpu.launch (%block, %thread) in (%n, 32) {
    %a = memref.load %x[%thread] : memref<?xf32>
    %p = tenfold.divide %a, %m : f32
    %next = arith.addi %thread, %n : index
    %b = memref.load %x[%next] : memref<?xf32>
    %q = tenfold.divide %b, %p : f32
    memref.store %q, %x[%thread] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @not_a_store
// CHECK:       memref.store
// CHECK-NEXT:  memref.load
func.func @not_a_store(%x: memref<?xf32>, %m: f32, %n: index) {
  tenfold.gpu.launch (%block, %thread) in (%n, 32) {
    %p = tenfold.sqrt %m : f32
    memref.store %p, %x[%thread] : memref<?xf32>
    %b = memref.load %x[%thread] : memref<?xf32>
    memref.store %b, %x[%thread] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @nor_what_its_index_needs
// CHECK:       tenfold.floor_divide
// CHECK-NEXT:  tenfold.clamp
// CHECK-NEXT:  memref.load
func.func @nor_what_its_index_needs(%x: memref<?xf32>, %k: i64, %n: index) {
  tenfold.gpu.launch (%block, %thread) in (%n, 32) {
    %q = tenfold.floor_divide %k, %k : i64
    %i = tenfold.clamp %q below %n : i64
    %b = memref.load %x[%i] : memref<?xf32>
    memref.store %b, %x[%thread] : memref<?xf32>
  }
  return
}
