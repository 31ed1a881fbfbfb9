// RUN: tenfold-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s

// CHECK-LABEL: @on_loops
// CHECK-SAME:  attributes {indices = #tenfold.narrow}
// CHECK:       } {iterator = #tenfold.reduction<add, maximum>, vector = #tenfold.width<32, 8>, rounding = #tenfold.may_be_tiny, strategy = #tenfold.split<rows>}
// CHECK:       } {iterator = #tenfold.scan<add>, strategy = #tenfold.look_back<16>}
// CHECK:       } {iterator = #tenfold.parallel, vector = #tenfold.width<3>, threads = #tenfold.group<adjacent>, strategy = #tenfold.row_class<128, 2, 4>, stores = #tenfold.nontemporal<0>}
// CHECK:       } {strategy = #tenfold.attention<rows, 32, 64>, alignment = #tenfold.granule<8>, loads = #tenfold.may_be_empty, vector = #tenfold.across}
func.func @on_loops(%n: index, %x: f32) attributes {indices = #tenfold.narrow} {
  %0, %1 = scf.for %i = %n to %n step %n iter_args(%a = %x, %b = %x) -> (f32, f32) {
    scf.yield %a, %b : f32, f32
  } {iterator = #tenfold.reduction<add, maximum>, vector = #tenfold.width<32, 8>, rounding = #tenfold.may_be_tiny, strategy = #tenfold.split<rows>}
  %2 = scf.for %i = %n to %n step %n iter_args(%a = %x) -> (f32) {
    %b = arith.addf %a, %x : f32
    scf.yield %b : f32
  } {iterator = #tenfold.scan<add>, strategy = #tenfold.look_back<16>}
  scf.for %i = %n to %n step %n {
  } {iterator = #tenfold.parallel, vector = #tenfold.width<3>, threads = #tenfold.group<adjacent>, strategy = #tenfold.row_class<128, 2, 4>, stores = #tenfold.nontemporal<0>}
  tenfold.kernel (%i) in (8) {
  } {strategy = #tenfold.attention<rows, 32, 64>, alignment = #tenfold.granule<8>, loads = #tenfold.may_be_empty, vector = #tenfold.across}
  return
}

// -----
// CHECK: the kind of #tenfold.split must be in ('rows', 'columns',
func.func @unknown_word() attributes {strategy = #tenfold.split<diagonals>} { return }

// -----
// CHECK: the lanes of #tenfold.width must be in range(1, 1025)
func.func @no_lanes() attributes {vector = #tenfold.width<0>} { return }

// -----
// CHECK: the elements of #tenfold.nontemporal must be in
func.func @a_word_for_a_number() attributes {stores = #tenfold.nontemporal<many>} { return }

// -----
// CHECK: #tenfold.row_class takes threads, chunks, lanes
func.func @too_few() attributes {strategy = #tenfold.row_class<128>} { return }

// -----
// CHECK: #tenfold.narrow takes no parameters
func.func @too_many() attributes {indices = #tenfold.narrow<32>} { return }

// -----
// CHECK: #tenfold.narrow goes under the key `indices`, not `strategy`
func.func @wrong_key() attributes {strategy = #tenfold.narrow} { return }

// -----
// CHECK: `strategy` must be one of tenfold's marks, but is "serial"
func.func @a_string() attributes {strategy = "serial"} { return }

// -----
// CHECK: #tenfold.split<rows> belongs on a reduction, and not on this tenfold.kernel
func.func @nothing_to_split() {
  tenfold.kernel (%i) in (8) {
  } {strategy = #tenfold.split<rows>}
  return
}

// -----
// CHECK: #tenfold.parallel belongs on a loop with no results
func.func @parallel_with_a_total(%n: index, %x: f32) {
  %0 = scf.for %i = %n to %n step %n iter_args(%a = %x) -> (f32) {
    scf.yield %a : f32
  } {iterator = #tenfold.parallel}
  return
}

// -----
// CHECK: #tenfold.reduction<add, add> must name a combiner for each of the loop's results
func.func @a_spare_combiner(%n: index, %x: f32) {
  %0 = scf.for %i = %n to %n step %n iter_args(%a = %x) -> (f32) {
    scf.yield %a : f32
  } {iterator = #tenfold.reduction<add, add>}
  return
}

// -----
// CHECK: but not by subtract
func.func @no_combiner(%n: index, %x: f32) {
  %0 = scf.for %i = %n to %n step %n iter_args(%a = %x) -> (f32) {
    scf.yield %a : f32
  } {iterator = #tenfold.reduction<subtract>}
  return
}

// -----
// CHECK: a scan must yield add(total, term) for each total
func.func @another_update(%n: index, %x: f32) {
  %0 = scf.for %i = %n to %n step %n iter_args(%a = %x) -> (f32) {
    %b = arith.mulf %a, %x : f32
    scf.yield %b : f32
  } {iterator = #tenfold.scan<add>}
  return
}

// -----
// CHECK: a loop with #tenfold.width<8> may only carry the values of a reduction
func.func @vectors_in_order(%n: index, %x: f32) {
  %0 = scf.for %i = %n to %n step %n iter_args(%a = %x) -> (f32) {
    scf.yield %a : f32
  } {vector = #tenfold.width<8>}
  return
}

// -----
// CHECK: a loop with #tenfold.by_blocks must be #tenfold.independent
func.func @dependent(%n: i64) {
  scf.for %i = %n to %n step %n : i64 {
  } {threads = #tenfold.by_blocks}
  return
}
