//! Linking the library so that it loads on glibc 2.17, whichever glibc builds it.
//!
//! An image's glibc is often older than its host's. Nearly all that ties a library to a new one is
//! the move of libpthread and libdl into libc, which gave old functions new versions. So the linker
//! gets stubs of those two, with no versions, and the loader takes each function from wherever it is.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

/// Each stub's file, its soname and its functions.
const STUBS: [(&str, &str, &str); 2] = [
    ("libdl.so", "libdl.so.2", "dladdr dlclose dlerror dlinfo dlopen dlsym dlvsym"),
    (
        "libpthread.so",
        "libpthread.so.0",
        // The last four are newer than 2.17. Rust's standard library does without them if need be.
        "pthread_attr_getguardsize pthread_attr_getstack pthread_attr_setstacksize pthread_create \
         pthread_detach pthread_getattr_np pthread_getname_np pthread_getspecific pthread_join \
         pthread_key_create pthread_key_delete pthread_setname_np pthread_setspecific pthread_sigmask \
         __cxa_thread_atexit_impl getrandom gettid statx",
    ),
];

pub fn compile(source: &Path, output: &Path, flags: &[&str]) {
    let mut compiler = cc::Build::new().opt_level(2).debug(false).pic(true).get_compiler().to_command();
    let status = compiler.args(flags).arg(source).arg("-o").arg(output).status();
    assert!(status.expect("the C compiler runs").success(), "{} did not compile", source.display());
}

/// Builds the stubs in `folder`, and gives the flags that make rustc use them.
pub fn rustc_flags(folder: &Path) -> Vec<OsString> {
    fs::create_dir_all(folder).expect("OUT_DIR is writable");
    for (file, soname, functions) in STUBS {
        let source = folder.join(file).with_extension("c");
        let bodies: String = functions.split(' ').map(|name| format!("void {name}(void) {{}}\n")).collect();
        fs::write(&source, bodies).expect("OUT_DIR is writable");
        compile(&source, &folder.join(file), &["-shared", "-nostdlib", &format!("-Wl,-soname,{soname}")]);
    }
    let stat = folder.join("stat.o");
    compile(Path::new("build/stat.c"), &stat, &["-c"]);
    let joined = |flag: &str, path: &Path| [flag.as_ref(), path.as_os_str()].into_iter().collect();
    vec![joined("-Lnative=", folder), joined("-Clink-arg=", &stat)]
}

/// The minor version of the oldest glibc 2 that has every version named in `library`.
pub fn needed_by(library: &[u8]) -> u32 {
    let minor = |name: &[u8]| match str::from_utf8(name.strip_prefix(b"GLIBC_")?).ok()? {
        "ABI_DT_RELR" => Some(36),
        version => version.strip_prefix("2.")?.split('.').next()?.parse().ok(),
    };
    library.split(|&byte| byte == 0).filter_map(minor).max().unwrap_or(0)
}
