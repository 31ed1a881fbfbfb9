// RUN: tenfold-opt %s -p 'tenfold-cuda-scatters{most_pairs=0}' | filecheck %s
// RUN: tenfold-opt %s -p tenfold-cuda-scatters | filecheck %s --check-prefix PAIRS

// CHECK-LABEL: @words_are_updated_in_place
// CHECK-NEXT: tenfold.kernel (%i) in (100) {
// CHECK-NOT:    tenfold.load %x
// CHECK:        tenfold.atomic add %a, %x[%k]
// CHECK-NEXT: }
// CHECK-NEXT: return
func.func @words_are_updated_in_place(%x: memref<50xi32>, %at: memref<100xi64>, %v: memref<100xi32>) {
  tenfold.kernel sequential (%i) in (100) {
    %a = tenfold.load %v[%i] : memref<100xi32>
    %index = tenfold.load %at[%i] : memref<100xi64>
    %k = tenfold.clamp %index below 50 : i64
    tenfold.store add %a, %x[%k] : memref<50xi32>
  }
  return
}

// One slot serves a whole row, and the rows' elements stay innermost.
// CHECK-LABEL: @only_the_last_update_stores
// CHECK-NEXT: %last = tenfold.alloc : memref<50xi32>
// CHECK:      tenfold.kernel (%[[I:\w+]]) in (100)
// CHECK-NEXT:   tenfold.position [%[[I]]]
// CHECK:        tenfold.atomic maximum %{{\w+}}, %last[
// CHECK:      tenfold.kernel (%{{\w+}}, %[[J:\w+]]) in (100, 8)
// CHECK:        %[[K:\w+]] = tenfold.clamp %{{\w+}} below 50
// CHECK-NEXT:   tenfold.load %last[%[[K]]]
// CHECK:        %[[IS_LAST:\w+]] = tenfold.equal
// CHECK:        tenfold.atomic %{{\w+}}, %x[8 * %[[K]] + %[[J]]] if %[[IS_LAST]]
func.func @only_the_last_update_stores(%x: memref<50x8xf16>, %at: memref<100xi64>, %v: memref<100x8xf16>) {
  tenfold.kernel (%j) in (8) {
    tenfold.kernel sequential (%i) in (100) {
      %a = tenfold.load %v[8 * %i + %j] : memref<100x8xf16>
      %index = tenfold.load %at[%i] : memref<100xi64>
      %k = tenfold.clamp %index below 50 : i64
      tenfold.store %a, %x[8 * %k + %j] : memref<50x8xf16>
    }
  }
  return
}

// CHECK-LABEL: @floats_compare_as_integers
// CHECK-NEXT: %words = tenfold.alloc : memref<50xi32>
// CHECK:      tenfold.atomic minimum %{{\w+}}, %words[
// CHECK:      tenfold.kernel (%[[I:\w+]]) in (50)
// CHECK:        %[[NEW:\w+]] = tenfold.minimum %{{.*}} : f32
// CHECK-NEXT:   tenfold.store %[[NEW]], %x[%[[I]]]
func.func @floats_compare_as_integers(%x: memref<50xf32>, %at: memref<100xi64>, %v: memref<100xf32>) {
  tenfold.kernel sequential (%i) in (100) {
    %a = tenfold.load %v[%i] : memref<100xf32>
    %index = tenfold.load %at[%i] : memref<100xi64>
    %k = tenfold.clamp %index below 50 : i64
    tenfold.store minimum %a, %x[%k] : memref<50xf32>
  }
  return
}

// CHECK-LABEL: @floats_add_in_fixed_point
// CHECK-NEXT: %largest = tenfold.alloc : memref<50xui32>
// CHECK-NEXT: %digit = tenfold.alloc : memref<50xi64>
// CHECK-NEXT: tenfold.kernel
// CHECK:        tenfold.atomic maximum %{{\w+}}, %largest[
// CHECK:        tenfold.atomic add %{{\w+}}, %digit[
// CHECK:        tenfold.store %{{\w+}}, %x[
// PAIRS-LABEL: @floats_add_in_fixed_point
// PAIRS-NEXT: tenfold.kernel (%i) in (100)
// PAIRS:        tenfold.kernel maximum add maximum (%j) in (100)
// PAIRS:        tenfold.atomic %{{\w+}}, %x[%{{\w+}}] if
// PAIRS-NEXT: }
// PAIRS-NEXT: return
func.func @floats_add_in_fixed_point(%x: memref<50xf32>, %at: memref<100xi64>, %v: memref<100xf32>) {
  tenfold.kernel sequential (%i) in (100) {
    %a = tenfold.load %v[%i] : memref<100xf32>
    %index = tenfold.load %at[%i] : memref<100xi64>
    %k = tenfold.clamp %index below 50 : i64
    tenfold.store add %a, %x[%k] : memref<50xf32>
  }
  return
}

// CHECK-LABEL: @many_terms_take_a_second_digit
// CHECK:      tenfold.atomic add %{{\w+}}, %digit[
// CHECK:      tenfold.atomic add %{{\w+}}, %digit_1[
func.func @many_terms_take_a_second_digit(%x: memref<50xf32>, %at: memref<1000000xi64>, %v: memref<1000000xf32>) {
  tenfold.kernel sequential (%i) in (1000000) {
    %a = tenfold.load %v[%i] : memref<1000000xf32>
    %index = tenfold.load %at[%i] : memref<1000000xi64>
    %k = tenfold.clamp %index below 50 : i64
    tenfold.store add %a, %x[%k] : memref<50xf32>
  }
  return
}

// CHECK-LABEL: @a_short_scatter_stays_one_kernel
// CHECK-NEXT: tenfold.kernel sequential
func.func @a_short_scatter_stays_one_kernel(%x: memref<50xf32>, %at: memref<10xi64>, %v: memref<10xf32>) {
  tenfold.kernel sequential (%i) in (10) {
    %a = tenfold.load %v[%i] : memref<10xf32>
    %index = tenfold.load %at[%i] : memref<10xi64>
    %k = tenfold.clamp %index below 50 : i64
    tenfold.store add %a, %x[%k] : memref<50xf32>
  }
  return
}

// An update may read what an earlier one has stored.
// CHECK-LABEL: @a_chain_keeps_its_order
// CHECK-NEXT: tenfold.kernel sequential
func.func @a_chain_keeps_its_order(%x: memref<100xi32>, %at: memref<100xi64>) {
  tenfold.kernel sequential (%i) in (100) {
    %a = tenfold.load %x[%i] : memref<100xi32>
    %index = tenfold.load %at[%i] : memref<100xi64>
    %k = tenfold.clamp %index below 100 : i64
    tenfold.store %a, %x[%k] : memref<100xi32>
  }
  return
}

// No step runs over all the targets, and the slots are as many as the updates.
// CHECK-LABEL: @few_updates_combine_in_a_copy
// CHECK-NOT:  in (5000
// CHECK:      %copies = tenfold.alloc : memref<100xi8>
// CHECK-NOT:  in (5000
// CHECK:      %words = tenfold.alloc : memref<100xi32>
// CHECK-NOT:  in (5000
// CHECK:      tenfold.atomic {{.*}}, %x[
func.func @few_updates_combine_in_a_copy(%x: memref<5000xi8>, %at: memref<100xi64>, %v: memref<100xi8>) {
  tenfold.kernel sequential (%i) in (100) {
    %a = tenfold.load %v[%i] : memref<100xi8>
    %index = tenfold.load %at[%i] : memref<100xi64>
    %k = tenfold.clamp %index below 5000 : i64
    tenfold.store add %a, %x[%k] : memref<5000xi8>
  }
  return
}
