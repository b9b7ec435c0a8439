//! A copy out of an array garbles long rows that are not aligned.
//!
//! - Driver: 580.
//! - Symptom: if the rows do not start at multiples of 4, the copy reports success and gets the bytes
//!   after the first 32 KiB of each row wrong.
//! - Test: `long_rows_that_start_at_odd_addresses_arrive_whole`.

/// The most bytes of a row that one copy out of an array may take. `offsets` are the first column in
/// the array, and the destination's pitch and address.
pub(crate) fn widest_row_from_array(offsets: [usize; 3]) -> usize {
    if offsets.iter().all(|offset| offset.is_multiple_of(4)) { usize::MAX } else { 16 << 10 }
}
