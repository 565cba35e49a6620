//! Owners for the library's handles.
//!
//! Every call is sound for the same reasons: each handle came from the library and is released
//! once, by its owner; inputs outlive the call and are only read; and a null pointer stands only
//! for what the interface makes optional.

use std::ffi::{CStr, CString, c_int};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU64, Ordering};

use bursar_transport::auth::AuthError;

use super::library::{Buffer, Handle, KeyValue, KeyValueSet, Library, Oid, OidSet, library};

/// 1.2.840.113554.1.2.2, and its name type for `service/host@REALM`, taken with no DNS look-up.
const KERBEROS: &Oid = &oid(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02");
const PRINCIPAL_NAME: &Oid = &oid(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01");

const CONTINUE_NEEDED: u32 = 1;
const ERROR_BITS: u32 = 0xffff_0000;
const MAJOR_STATUS: c_int = 1;
const MINOR_STATUS: c_int = 2;
const MUTUAL_SEQUENCE_AND_INTEGRITY: u32 = 2 | 8 | 32;
/// `KRB5_KDC_UNREACH`, `KRB5_REALM_CANT_RESOLVE` and `KRB5KDC_ERR_SVC_UNAVAILABLE`.
const KDC_IS_AWAY: [i32; 3] = [-1_765_328_228, -1_765_328_164, -1_765_328_355];

const fn oid(bytes: &'static [u8]) -> Oid {
    Oid { length: bytes.len() as u32, elements: bytes.as_ptr() }
}

type Result<T> = std::result::Result<T, AuthError>;

/// Says what was being done when `error` came.
pub(super) fn during(action: String) -> impl FnOnce(AuthError) -> AuthError {
    move |error| match error {
        AuthError::Refused(cause) => AuthError::Refused(format!("{action}: {cause}")),
        AuthError::Unavailable(cause) => AuthError::Unavailable(format!("{action}: {cause}")),
    }
}

fn loaded() -> Result<&'static Library> {
    library().map_err(AuthError::Refused)
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| AuthError::Refused(format!("{text:?} holds a NUL")))
}

fn lent(bytes: &[u8]) -> Buffer {
    Buffer { length: bytes.len(), value: bytes.as_ptr() }
}

impl Library {
    /// Makes a call, which is given a place for its minor status, and returns its major status.
    fn call(&self, call: impl FnOnce(*mut u32) -> u32) -> Result<u32> {
        let mut minor = 0;
        let major = call(&mut minor);
        if major & ERROR_BITS == 0 {
            return Ok(major);
        }
        // The details are kept per thread, until its next failure.
        let detail = (minor != 0).then(|| self.describe(minor, MINOR_STATUS));
        let cause = detail
            .filter(|detail| !matches!(detail.as_str(), "" | "Success" | "Unknown error"))
            .unwrap_or_else(|| self.describe(major, MAJOR_STATUS));
        let is_away = KDC_IS_AWAY.contains(&minor.cast_signed());
        Err(if is_away { AuthError::Unavailable(cause) } else { AuthError::Refused(cause) })
    }

    /// In one line, though it may quote a name that the other end made up.
    fn describe(&self, status: u32, kind: c_int) -> String {
        let (_, text) = self.with_output(|text| unsafe {
            (self.gss_display_status)(&mut 0, status, kind, null(), &mut 0, text)
        });
        String::from_utf8_lossy(&text).replace(char::is_control, " ").trim().to_owned()
    }

    /// Makes a call that may fill a buffer, and moves that into our own memory.
    fn with_output<T>(&self, call: impl FnOnce(*mut Buffer) -> T) -> (T, Vec<u8>) {
        let mut output = Buffer { length: 0, value: null() };
        let result = call(&mut output);
        if output.value.is_null() {
            return (result, Vec::new());
        }
        let bytes = unsafe { std::slice::from_raw_parts(output.value, output.length) }.to_vec();
        unsafe { (self.gss_release_buffer)(&mut 0, &mut output) };
        (result, bytes)
    }

    fn call_for_bytes(
        &self,
        call: impl FnOnce(*mut u32, *mut Buffer) -> u32,
    ) -> Result<(u32, Vec<u8>)> {
        let (major, bytes) = self.with_output(|output| self.call(|minor| call(minor, output)));
        Ok((major?, bytes))
    }
}

pub(super) struct Name(&'static Library, Handle);
pub(super) struct Credential(&'static Library, Handle);
pub(super) struct Context(&'static Library, Handle);

// SAFETY: no handle is tied to a thread. The library locks a credential while it uses it.
unsafe impl Send for Name {}
unsafe impl Send for Context {}
unsafe impl Send for Credential {}
unsafe impl Sync for Credential {}

impl Name {
    pub(super) fn new(principal: &str) -> Result<Self> {
        let (gss, text) = (loaded()?, lent(principal.as_bytes()));
        let mut name = Self(gss, null_mut());
        gss.call(|minor| unsafe {
            (gss.gss_import_name)(minor, &text, PRINCIPAL_NAME, &mut name.1)
        })?;
        Ok(name)
    }

    fn text(&self) -> Result<String> {
        let (_, text) = self.0.call_for_bytes(|minor, text| unsafe {
            (self.0.gss_display_name)(minor, self.1, text, null_mut())
        })?;
        String::from_utf8(text).map_err(|_| AuthError::Refused("a principal is not UTF-8".into()))
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        unsafe { (self.0.gss_release_name)(&mut 0, &mut self.1) };
    }
}

#[derive(Clone, Copy)]
pub(super) enum Usage {
    Initiate = 1,
    Accept = 2,
}

impl Credential {
    /// `store` names this credential's keytab and cache, in place of the process's defaults.
    pub(super) fn acquire(
        usage: Usage,
        principal: Option<&str>,
        store: &[(&CStr, &str)],
    ) -> Result<Self> {
        let (gss, name) = (loaded()?, principal.map(Name::new).transpose()?);
        let values = store.iter().map(|(_, value)| c_string(value)).collect::<Result<Vec<_>>>()?;
        let pairs: Vec<_> = std::iter::zip(store, &values)
            .map(|((key, _), value)| KeyValue { key: key.as_ptr(), value: value.as_ptr() })
            .collect();
        let store = KeyValueSet { count: pairs.len() as u32, elements: pairs.as_ptr() };
        let mut credential = Self(gss, null_mut());
        gss.call(|minor| unsafe {
            (gss.gss_acquire_cred_from)(
                minor,
                name.as_ref().map_or(null_mut(), |name| name.1),
                u32::MAX,
                &OidSet { count: 1, elements: KERBEROS },
                usage as c_int,
                if pairs.is_empty() { null() } else { &store },
                &mut credential.1,
                null_mut(),
                null_mut(),
            )
        })?;
        Ok(credential)
    }

    /// Whose it is, and for how many more seconds.
    pub(super) fn inquire(&self) -> Result<(String, u32)> {
        let (mut name, mut seconds) = (Name(self.0, null_mut()), 0);
        self.0.call(|minor| unsafe {
            (self.0.gss_inquire_cred)(
                minor,
                self.1,
                &mut name.1,
                &mut seconds,
                null_mut(),
                null_mut(),
            )
        })?;
        Ok((name.text()?, seconds))
    }
}

impl Drop for Credential {
    fn drop(&mut self) {
        unsafe { (self.0.gss_release_cred)(&mut 0, &mut self.1) };
    }
}

impl Context {
    pub(super) fn new() -> Result<Self> {
        Ok(Self(loaded()?, null_mut()))
    }

    /// The next token, and whether the server has now proved itself. The first call may ask the
    /// KDC for a ticket.
    pub(super) fn initiate(
        &mut self,
        credential: &Credential,
        target: &Name,
        token: &[u8],
    ) -> Result<(Vec<u8>, bool)> {
        let gss = self.0;
        let (major, reply) = gss.call_for_bytes(|minor, reply| unsafe {
            (gss.gss_init_sec_context)(
                minor,
                credential.1,
                &mut self.1,
                target.1,
                KERBEROS,
                MUTUAL_SEQUENCE_AND_INTEGRITY,
                0,
                null_mut(),
                &lent(token),
                null_mut(),
                reply,
                null_mut(),
                null_mut(),
            )
        })?;
        Ok((reply, major & CONTINUE_NEEDED == 0))
    }

    /// The next token, which may be empty, and the client's principal once that is proved.
    pub(super) fn accept(
        &mut self,
        credential: &Credential,
        token: &[u8],
    ) -> Result<(Vec<u8>, Option<String>)> {
        let (gss, mut client) = (self.0, Name(self.0, null_mut()));
        let (major, reply) = gss.call_for_bytes(|minor, reply| unsafe {
            (gss.gss_accept_sec_context)(
                minor,
                &mut self.1,
                credential.1,
                &lent(token),
                null_mut(),
                &mut client.1,
                null_mut(),
                reply,
                null_mut(),
                null_mut(),
                null_mut(),
            )
        })?;
        Ok((reply, (major & CONTINUE_NEEDED == 0).then(|| client.text()).transpose()?))
    }

    pub(super) fn sign(&mut self, message: &[u8]) -> Result<Vec<u8>> {
        let (_, token) = self.0.call_for_bytes(|minor, token| unsafe {
            (self.0.gss_wrap)(minor, self.1, 0, 0, &lent(message), null_mut(), token)
        })?;
        Ok(token)
    }

    pub(super) fn verify(&mut self, token: &[u8]) -> Result<Vec<u8>> {
        let (_, message) = self.0.call_for_bytes(|minor, message| unsafe {
            (self.0.gss_unwrap)(minor, self.1, &lent(token), message, null_mut(), null_mut())
        })?;
        Ok(message)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        unsafe { (self.0.gss_delete_sec_context)(&mut 0, &mut self.1, null_mut()) };
    }
}

/// Lends `work` a context of libkrb5, unless krb5.conf is broken, which other calls report.
fn with_krb5<T>(work: impl FnOnce(&Library, Handle) -> Option<T>) -> Option<T> {
    let (krb5, mut context) = (library().ok()?, null_mut());
    if unsafe { (krb5.krb5_init_context)(&mut context) } != 0 {
        return None;
    }
    let result = work(krb5, context);
    unsafe { (krb5.krb5_free_context)(context) };
    result
}

/// The realm that `[domain_realm]` in krb5.conf gives a host.
pub(super) fn realm_of(host: &str) -> Option<String> {
    let host = c_string(host).ok()?;
    with_krb5(|krb5, context| unsafe {
        let mut realms = null_mut();
        if (krb5.krb5_get_host_realm)(context, host.as_ptr(), &mut realms) != 0 {
            return None;
        }
        let first = (*realms).as_ref().map(|first| CStr::from_ptr(first).to_string_lossy());
        let realm = first.filter(|realm| !realm.is_empty()).map(String::from);
        (krb5.krb5_free_host_realm)(context, realms);
        realm
    })
}

/// A ticket cache in memory that no other login uses.
pub(super) struct PrivateCache(String);

impl PrivateCache {
    pub(super) fn new() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self(format!("MEMORY:bursar-{}", MADE.fetch_add(1, Ordering::Relaxed)))
    }

    pub(super) fn name(&self) -> &str {
        &self.0
    }
}

impl Drop for PrivateCache {
    fn drop(&mut self) {
        with_krb5(|krb5, context| unsafe {
            let (name, mut cache) = (c_string(&self.0).ok()?, null_mut());
            let is_found = (krb5.krb5_cc_resolve)(context, name.as_ptr(), &mut cache) == 0;
            is_found.then(|| (krb5.krb5_cc_destroy)(context, cache))
        });
    }
}
