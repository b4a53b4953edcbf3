//! Compiles the shim against the libjpeg-turbo that `turbojpeg-sys` has built.

fn main() {
    let include = std::env::var("DEP_TURBOJPEG_INCLUDE").expect("turbojpeg-sys names its headers");
    println!("cargo:rerun-if-changed=src/shim.c");
    cc::Build::new().file("src/shim.c").includes(include.split(',')).compile("forebay_jpeg_shim");
}
