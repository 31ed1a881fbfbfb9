// RUN: tenfold-opt %s -p tenfold-cpu-mark-empty | filecheck %s

// CHECK-LABEL: @no_columns
// CHECK:         } {loads = #tenfold.may_be_empty}
func.func @no_columns(%x: memref<0xf32>, %y: memref<0xf32>) {
  tenfold.kernel (%i) in (31) {
    tenfold.kernel sequential (%j) in (0) {
      %a = tenfold.load %x[%i] : memref<0xf32>
      tenfold.store %a, %y[%i + %j] : memref<0xf32>
    }
  }
  return
}

// The outer kernel's tiles are never empty, but its reduction may be.
// CHECK-LABEL: @run_time_extents
// CHECK:         } {loads = #tenfold.may_be_empty}
// CHECK-NEXT:    tenfold.store
// CHECK-NEXT:  }{{$}}
func.func @run_time_extents(%x: memref<?xf32>, %y: memref<?xf32>, %n: index) {
  tenfold.kernel (%i) in (%n) {
    %s = tenfold.kernel add (%j) in (%n) {
      %a = tenfold.load %x[0] : memref<?xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[%i] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: @fixed_extents
// CHECK-NOT:   loads = #tenfold.may_be_empty
func.func @fixed_extents(%x: memref<700xf32>, %y: memref<100xf32>) {
  tenfold.kernel (%i) in (100) {
    %s = tenfold.kernel add (%j) in (7) {
      %a = tenfold.load %x[7 * %i] : memref<700xf32>
      tenfold.yield %a : f32
    }
    tenfold.store %s, %y[%i] : memref<100xf32>
  }
  return
}

// CHECK-LABEL: @nothing_to_hoist
// CHECK-NOT:   loads = #tenfold.may_be_empty
func.func @nothing_to_hoist(%x: memref<0xf32>) {
  tenfold.kernel sequential (%i) in (0) {
    %a = tenfold.load %x[%i] : memref<0xf32>
    %b = tenfold.running add %a : f32
    tenfold.store %b, %x[%i] : memref<0xf32>
  }
  return
}
