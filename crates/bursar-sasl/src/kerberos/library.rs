//! The C interface of MIT Kerberos, found at run time so that building needs none of it.

use std::error::Error as _;
use std::ffi::{c_char, c_int, c_void};
use std::sync::LazyLock;

/// Symbols of libkrb5 are found through it too.
const FILE: &str = "libgssapi_krb5.so.2";

/// A name, a credential, a context or a cache.
pub(super) type Handle = *mut c_void;

#[repr(C)]
pub(super) struct Buffer {
    pub length: usize,
    pub value: *const u8,
}

#[repr(C)]
pub(super) struct Oid {
    pub length: u32,
    pub elements: *const u8,
}

#[repr(C)]
pub(super) struct OidSet {
    pub count: usize,
    pub elements: *const Oid,
}

#[repr(C)]
pub(super) struct KeyValue {
    pub key: *const c_char,
    pub value: *const c_char,
}

#[repr(C)]
pub(super) struct KeyValueSet {
    pub count: u32,
    pub elements: *const KeyValue,
}

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?;)*) => {
        pub(super) struct Library {
            $(pub $name: unsafe extern "C" fn($($argument: $type),*) $(-> $result)?,)*
            _loaded: libloading::Library,
        }

        fn load() -> Result<Library, libloading::Error> {
            // SAFETY: the library asks nothing of whoever loads it. Each type is that of its
            // headers, and the pointers live no longer than the handle beside them.
            unsafe {
                let loaded = libloading::Library::new(FILE)?;
                Ok(Library { $($name: *loaded.get(stringify!($name))?,)* _loaded: loaded })
            }
        }
    };
}

functions! {
    fn gss_import_name(minor: *mut u32, text: *const Buffer, kind: *const Oid, name: *mut Handle) -> u32;
    fn gss_display_name(minor: *mut u32, name: Handle, text: *mut Buffer, kind: *mut *const Oid) -> u32;
    fn gss_release_name(minor: *mut u32, name: *mut Handle) -> u32;
    fn gss_acquire_cred_from(
        minor: *mut u32, name: Handle, seconds: u32, mechanisms: *const OidSet, usage: c_int,
        store: *const KeyValueSet, credential: *mut Handle, actual_mechanisms: *mut Handle,
        actual_seconds: *mut u32,
    ) -> u32;
    fn gss_inquire_cred(
        minor: *mut u32, credential: Handle, name: *mut Handle, seconds: *mut u32,
        usage: *mut c_int, mechanisms: *mut Handle,
    ) -> u32;
    fn gss_release_cred(minor: *mut u32, credential: *mut Handle) -> u32;
    fn gss_init_sec_context(
        minor: *mut u32, credential: Handle, context: *mut Handle, target: Handle,
        mechanism: *const Oid, flags: u32, seconds: u32, bindings: Handle, input: *const Buffer,
        actual_mechanism: *mut *const Oid, output: *mut Buffer, actual_flags: *mut u32,
        actual_seconds: *mut u32,
    ) -> u32;
    fn gss_accept_sec_context(
        minor: *mut u32, context: *mut Handle, credential: Handle, input: *const Buffer,
        bindings: Handle, source: *mut Handle, mechanism: *mut *const Oid, output: *mut Buffer,
        flags: *mut u32, seconds: *mut u32, delegated: *mut Handle,
    ) -> u32;
    fn gss_delete_sec_context(minor: *mut u32, context: *mut Handle, output: *mut Buffer) -> u32;
    fn gss_wrap(
        minor: *mut u32, context: Handle, encrypt: c_int, quality: u32, input: *const Buffer,
        encrypted: *mut c_int, output: *mut Buffer,
    ) -> u32;
    fn gss_unwrap(
        minor: *mut u32, context: Handle, input: *const Buffer, output: *mut Buffer,
        encrypted: *mut c_int, quality: *mut u32,
    ) -> u32;
    fn gss_display_status(
        minor: *mut u32, status: u32, kind: c_int, mechanism: *const Oid, more: *mut u32,
        text: *mut Buffer,
    ) -> u32;
    fn gss_release_buffer(minor: *mut u32, buffer: *mut Buffer) -> u32;
    fn krb5_init_context(context: *mut Handle) -> i32;
    fn krb5_free_context(context: Handle);
    fn krb5_get_host_realm(context: Handle, host: *const c_char, realms: *mut *mut *mut c_char) -> i32;
    fn krb5_free_host_realm(context: Handle, realms: *mut *mut c_char) -> i32;
    fn krb5_cc_resolve(context: Handle, name: *const c_char, cache: *mut Handle) -> i32;
    fn krb5_cc_destroy(context: Handle, cache: Handle) -> i32;
}

/// The library, which is never unloaded, or why it cannot be had.
pub(super) fn library() -> Result<&'static Library, String> {
    static LIBRARY: LazyLock<Result<Library, libloading::Error>> = LazyLock::new(load);
    LIBRARY.as_ref().map_err(|error| {
        let cause = error.source().unwrap_or(error);
        format!("Kerberos needs MIT's library; install libgssapi-krb5-2 or krb5-libs ({cause})")
    })
}
