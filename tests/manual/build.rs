//! Gathers the manual's Rust, and adds what each block needs to run with no GPU.

use std::path::Path;
use std::{env, fs};

const INSTALL: &str = "cuda_sim::install_if_no_gpu();";
const MAIN: &str = "fn main() -> Result<()> {";

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=../../docs");
    // The guide and the README are whole crates, which the tests of building follow step by step.
    let mut pages = Vec::from_iter(fs::read_dir("../../docs")?.flatten().map(|entry| entry.path()));
    pages.retain(|page| !page.ends_with("guide.md"));
    let mut all = String::new();
    for page in pages.iter().filter(|page| page.extension().is_some_and(|kind| kind == "md")) {
        let text = fs::read_to_string(page)?;
        for block in text.split("```").skip(1).step_by(2).filter(|block| block.starts_with("rust"))
        {
            let (kind, code) = block.split_once('\n').unwrap_or_default();
            let code = match code.contains("fn main(") {
                true => code.replace(MAIN, &format!("{MAIN} {INSTALL}")),
                false => format!("{INSTALL}\n{code}Ok::<(), cuda_safe::Error>(())\n"),
            };
            let name = page.file_stem().unwrap_or_default().display();
            all += &format!("# {name}\n\n```{kind}\n{code}```\n\n");
        }
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("manual.md"), all)
}
