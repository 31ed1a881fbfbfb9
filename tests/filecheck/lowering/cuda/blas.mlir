// RUN: tenfold-opt %s -p tenfold-cuda-blas | filecheck %s

// CHECK-LABEL: @a_bias_and_a_relu_go_into_the_call
// CHECK:       %[[SKIPPED:\w+]] = tenfold.gemm relu ins(%a[0][1024, 1024][1024, 1] : {{.*}}, %b[0][1024, 1024][1, 1024] : {{.*}}, %bias[0][1024][1] : {{.*}}) outs(%c[0][1024, 1024][1024, 1] :
// CHECK-NEXT:  scf.if %[[SKIPPED]]
// CHECK:       tenfold.load %c
// CHECK-NEXT:  tenfold.load %bias
// CHECK-NEXT:  tenfold.add
// CHECK-NEXT:  tenfold.maximum
// CHECK-NEXT:  tenfold.store
// CHECK-NOT:   tenfold.kernel
func.func @a_bias_and_a_relu_go_into_the_call(%a: memref<1024x1024xf16>, %b: memref<1024x1024xf16>, %bias: memref<1024xf16>, %c: memref<1024x1024xf16>) {
  %zero = tenfold.constant 0.0 : f16
  tenfold.kernel (%i, %j) in (1024, 1024) {
    %p = tenfold.kernel add (%k) in (1024) {
      %xh = tenfold.load %a[1024 * %i + %k] : memref<1024x1024xf16>
      %x = tenfold.convert %xh : f16 -> f32
      %yh = tenfold.load %b[1024 * %j + %k] : memref<1024x1024xf16>
      %y = tenfold.convert %yh : f16 -> f32
      %m = tenfold.contract %x, %y : f32
      tenfold.yield %m : f32
    }
    %h = tenfold.convert %p : f32 -> f16
    %d = tenfold.load %bias[%j] : memref<1024xf16>
    %s = tenfold.add %h, %d : f16
    %r = tenfold.maximum %s, %zero : f16
    tenfold.store %r, %c[1024 * %i + %j] : memref<1024x1024xf16>
  }
  return
}

// CHECK-LABEL: @another_epilogue_follows_the_rounded_product
// CHECK-NEXT:  %tmp = tenfold.alloc : memref<1024x1024xf16>
// CHECK-NEXT:  tenfold.gemm ins({{.*}}) outs(%tmp[0][1024, 1024][1024, 1] :
// CHECK-NEXT:  tenfold.kernel (%i, %j) in (1024, 1024)
// CHECK-NEXT:  %[[P:\w+]] = tenfold.load %tmp[1024 * %i + %j]
// CHECK-NEXT:  tenfold.tanh %[[P]]
func.func @another_epilogue_follows_the_rounded_product(%a: memref<1024x1024xf16>, %b: memref<1024x1024xf16>, %c: memref<1024x1024xf16>) {
  tenfold.kernel (%i, %j) in (1024, 1024) {
    %p = tenfold.kernel add (%k) in (1024) {
      %xh = tenfold.load %a[1024 * %i + %k] : memref<1024x1024xf16>
      %x = tenfold.convert %xh : f16 -> f32
      %yh = tenfold.load %b[%j + 1024 * %k] : memref<1024x1024xf16>
      %y = tenfold.convert %yh : f16 -> f32
      %m = tenfold.contract %x, %y : f32
      tenfold.yield %m : f32
    }
    %h = tenfold.convert %p : f32 -> f16
    %t = tenfold.tanh %h : f16
    tenfold.store %t, %c[1024 * %i + %j] : memref<1024x1024xf16>
  }
  return
}

// CHECK-LABEL: @an_expression_is_stored_first
// CHECK-NEXT:  %tmp = tenfold.alloc
// CHECK-NEXT:  tenfold.kernel
// CHECK-NEXT:  tenfold.load %a
// CHECK-NEXT:  %[[X:\w+]] = tenfold.negative
// CHECK-NEXT:  tenfold.store %[[X]], %tmp
// CHECK:       tenfold.gemm ins(%tmp[0][2048, 2048][2048, 1] : {{.*}}) outs(%c
// CHECK-NEXT:  return
func.func @an_expression_is_stored_first(%a: memref<2048x2048xf32>, %b: memref<2048x2048xf32>, %c: memref<2048x2048xf32>) {
  tenfold.kernel (%i, %j) in (2048, 2048) {
    %p = tenfold.kernel add (%k) in (2048) {
      %n = tenfold.load %a[2048 * %i + %k] : memref<2048x2048xf32>
      %x = tenfold.negative %n : f32
      %y = tenfold.load %b[%j + 2048 * %k] : memref<2048x2048xf32>
      %m = tenfold.contract %x, %y : f32
      tenfold.yield %m : f32
    }
    tenfold.store %p, %c[2048 * %i + %j] : memref<2048x2048xf32>
  }
  return
}

// CHECK-LABEL: @a_small_product_stays
// CHECK-NOT:   tenfold.gemm
// CHECK:       tenfold.contract
func.func @a_small_product_stays(%a: memref<512x512xf32>, %c: memref<512x512xf32>) {
  tenfold.kernel (%i, %j) in (512, 512) {
    %p = tenfold.kernel add (%k) in (512) {
      %x = tenfold.load %a[512 * %i + %k] : memref<512x512xf32>
      %y = tenfold.load %a[%j + 512 * %k] : memref<512x512xf32>
      %m = tenfold.contract %x, %y : f32
      tenfold.yield %m : f32
    }
    tenfold.store %p, %c[512 * %i + %j] : memref<512x512xf32>
  }
  return
}
