//! The R535 driver, which is for CUDA 12.2 and lacks the functions that came after that.

use cuda_safe::{Context, ErrorKind, Launch, Module};
use cuda_sim::{Config, Machine};
use cuda_tests::in_child;

const PTX: &str = "
    .version 8.0
    .target sm_75
    .address_size 64
    // .entry store(.param .u8 in_a_comment)
    .entry store(.param .u64 .ptr .align 4 to, /* the value, as */ .param .align 4 .b8 value[4]) {
        .reg .b32 %r;
        .reg .b64 %rd;
        ld.param.u64 %rd, [to];
        ld.param.u32 %r, [value];
        st.u32 [%rd], %r;
    }";

#[test]
fn a_loaded_kernel_is_checked_against_its_image() {
    in_child(|| {
        cuda_sim::install_without(&[
            "cuFuncGetName",
            "cuFuncGetParamInfo",
            "cuModuleEnumerateFunctions",
            "cuModuleGetFunctionCount",
        ]);
        Machine::new(Config::new().driver_version(12, 2)).run(|| {
            let stream = Context::primary(0).unwrap().new_stream().unwrap();
            let module = Module::from_ptx(stream.context(), PTX).unwrap();
            let wrong = module.kernel::<(*mut u32, u64)>("store").unwrap_err();
            assert!(wrong.to_string().contains("the sizes [8, 4]"), "{wrong}");

            let store = module.kernel::<(*mut u32, u32)>("store").unwrap();
            let mut x = stream.zeros(1).unwrap();
            unsafe { store.launch(&stream, Launch::new(1, 1), (&mut x, 7)).unwrap() };
            assert_eq!(stream.download(&x).unwrap(), [7]);

            let raw = module.as_raw();
            let adopted = unsafe { Module::borrow_raw(stream.context(), raw, module).unwrap() };
            let unknown = adopted.kernel::<(*mut u32, u32)>("store").unwrap_err();
            assert_eq!(unknown.kind(), ErrorKind::Unsupported);
            assert!(unknown.to_string().contains("update the driver"), "{unknown}");
        });
    });
}
