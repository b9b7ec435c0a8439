use cuda_safe::{Destination, Source, Stream, Window, bytemuck};
use cuda_tests::{gpu, stall};

use crate::{assert_refused, random_bytes};

type Element = [u8; 3];

/// The index of each element of a window, worked out from its public description.
fn indices(window: Window) -> impl Iterator<Item = usize> {
    let [width, height, depth] = window.extent();
    let start = move |row| row / height * window.plane_pitch() + row % height * window.row_pitch();
    (0..height * depth)
        .flat_map(move |row| (0..width).map(move |x| window.offset() + start(row) + x))
}

/// Somewhere in a random array of no more than 1000 elements.
fn somewhere(extent: [usize; 3]) -> Window {
    let origin = [(); 3].map(|()| fastrand::usize(..2));
    let whole = [0, 1, 2].map(|axis| origin[axis] + extent[axis] + fastrand::usize(..2));
    Window::pitched(whole, whole[0] + fastrand::usize(..2)).unwrap().part(origin, extent).unwrap()
}

fn check(
    stream: &Stream,
    src: &mut impl Destination<Item = Element>,
    dst: &mut impl Destination<Item = Element>,
) {
    let random = || bytemuck::cast_slice::<u8, Element>(&random_bytes(3000)).to_vec();
    for _ in 0..40 {
        let extent = [(); 3].map(|()| fastrand::usize(..7));
        let (from, to, data, mut expected) =
            (somewhere(extent), somewhere(extent), random(), random());
        stream.copy(&data, src).unwrap();
        stream.copy(&expected, dst).unwrap();
        stream.copy_window(src, from, dst, to).unwrap();
        indices(from).zip(indices(to)).for_each(|(from, to)| expected[to] = data[from]);
        assert!(contents(stream, dst) == expected, "{from:?} to {to:?}");
    }
}

fn contents(stream: &Stream, of: &impl Source<Item = Element>) -> Vec<Element> {
    let mut seen = vec![[0; 3]; 1000];
    stream.copy(of, &mut seen).unwrap();
    seen
}

#[test]
fn a_window_moves_exactly_its_elements_between_any_two_kinds_of_memory() {
    let gpu = gpu();
    let plain = || vec![[0; 3]; 1000];
    let (device, pinned) = (|| gpu.a.zeros(1000).unwrap(), || gpu.ctx.pinned(1000).unwrap());
    macro_rules! from_each {
        ($($src:ident),*) => {$(
            check(&gpu.a, &mut $src(), &mut plain());
            check(&gpu.a, &mut $src(), &mut device());
            check(&gpu.a, &mut $src(), &mut pinned());
        )*};
    }
    from_each!(plain, device, pinned);
}

#[test]
fn a_part_starts_where_its_origin_says() {
    let part = Window::pitched([4, 3, 5], 10).unwrap().part([1, 1, 2], [3, 2, 2]).unwrap();
    assert_eq!((part.offset(), part.row_pitch(), part.plane_pitch()), (71, 10, 30));
    assert!(indices(part.part([1, 1], [2, 1]).unwrap()).eq([82, 83]));
}

#[test]
fn large_windows_go_up_and_come_down_in_bands() {
    let gpu = gpu();
    for extent in [[8191, 9000, 1], [4097, 2000, 9], [1 << 20, 3, 1]] {
        let [width, height, depth] = extent;
        let data = random_bytes((width + 1) * height * depth);
        let on_host = Window::pitched(extent, width + 1).unwrap();
        let (mut buffer, on_device) = gpu.a.pitched::<u8>(extent).unwrap();
        gpu.a.copy_window(&data, on_host, &mut buffer, on_device).unwrap();
        let mut back = vec![0; width * height * depth];
        gpu.b.copy_window(&buffer, on_device, &mut back, Window::new(extent).unwrap()).unwrap();

        let whole = gpu.a.download(&buffer).unwrap();
        let rows = || data.chunks(width + 1).map(|row| &row[..width]);
        assert!(whole.chunks(on_device.row_pitch()).map(|row| &row[..width]).eq(rows()));
        assert!(back.chunks(width).eq(rows()), "{extent:?}");
    }
}

#[test]
fn a_pitch_beyond_the_drivers_limit_is_copied_row_by_row() {
    let gpu = gpu();
    let window = Window::pitched([2, 2], 1 << 29).unwrap();
    let mut buffer = unsafe { gpu.a.uninit::<u32>((1 << 29) + 2) }.unwrap();
    let (dense, mut back) = (Window::new([2, 2]).unwrap(), [0; 4]);
    gpu.a.copy_window(&[1, 2, 3, 4], dense, &mut buffer, window).unwrap();
    gpu.a.copy_window(&buffer, window, &mut back, dense).unwrap();
    assert_eq!(back, [1, 2, 3, 4]);
    assert_eq!(gpu.a.download(&buffer.slice(1 << 29..).unwrap()).unwrap(), [3, 4]);
}

#[test]
fn pitched_rows_start_on_512_bytes_whatever_the_element() {
    let gpu = gpu();
    let (floats, window) = gpu.a.pitched::<f32>([129, 3]).unwrap();
    assert_eq!((window.row_pitch(), floats.len(), floats.as_raw() % 512), (256, 768, 0));
    assert_eq!(gpu.a.download(&floats).unwrap(), [0.0; 768]);
    assert_eq!(gpu.a.pitched::<[u16; 3]>([5, 2, 2]).unwrap().1.row_pitch(), 256);
    assert!(gpu.a.pitched::<u8>([0, 9]).unwrap().0.is_empty());
    assert_refused(gpu.a.pitched::<u8>([usize::MAX, 1]), "overflows");
}

#[test]
fn windows_that_do_not_fit_are_refused_and_nothing_is_written() {
    let gpu = gpu();
    assert_refused(Window::pitched([5, 2], 4), "less than the width");
    assert_refused(Window::new([1 << 40, 1 << 40]), "overflows");
    let whole = Window::new([4, 3]).unwrap();
    assert_refused(whole.part([2, 0], [3, 1]), "does not lie within");
    assert_refused(whole.part([usize::MAX, 0], [2, 1]), "does not lie within");
    assert_refused(whole.part([0, 0, 1], [1, 1, 1]), "does not lie within");

    let (mut buffer, turned) = (gpu.a.zeros::<u8>(12).unwrap(), Window::new([3, 4]).unwrap());
    let wide = Window::pitched([4, 3], 5).unwrap();
    assert_refused(gpu.a.copy_window(&[1; 12], whole, &mut buffer, turned), "cannot copy a window");
    assert_refused(gpu.a.copy_window(&[1; 11], whole, &mut buffer, whole), "the source has 11");
    assert_refused(gpu.a.copy_window(&[1; 12], whole, &mut buffer, wide), "needs 14 elements");
    assert_eq!(gpu.a.download(&buffer).unwrap(), [0; 12]);
}

#[test]
fn a_window_copy_is_ordered_against_other_streams_and_the_host() {
    let gpu = gpu();
    let (square, column) = (Window::new([1, 2]).unwrap(), Window::pitched([1, 2], 2).unwrap());
    let (mut buffer, mut pinned) = (gpu.a.zeros::<i32>(3).unwrap(), gpu.ctx.pinned(2).unwrap());
    let mut back = [0; 3];
    stall(&gpu.a);
    gpu.a.copy_window(&[5, 6], square, &mut buffer, column).unwrap();
    gpu.b.copy_window(&buffer, column, &mut pinned, square).unwrap();
    gpu.a.copy_window(&pinned, square, &mut back, column).unwrap();
    assert_eq!(back, [5, 0, 6]);

    stall(&gpu.b);
    gpu.b.copy_window(&pinned, square, &mut buffer.slice_mut(..2).unwrap(), square).unwrap();
    gpu.a.copy_window(&[8, 9], square, &mut pinned, square).unwrap();
    assert_eq!(gpu.a.download(&buffer).unwrap(), [5, 6, 6]);
}
