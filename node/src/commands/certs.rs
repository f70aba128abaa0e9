//! `pawl certs`: creates a certificate authority (CA) for one cluster, and a certificate for each
//! of its nodes.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pawl_cluster::system::private;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::KeyUsagePurpose::{CrlSign, DigitalSignature, KeyCertSign};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DistinguishedName, DnType, IsCa, Issuer,
    KeyPair,
};
use rustls::pki_types::ServerName;
use time::{Duration, OffsetDateTime};

use crate::cli::CertsArgs;

const CA_NAME: &str = "ca";
const CA_VALIDITY_DAYS: u16 = 20 * 365;
/// Every certificate is also valid for these hosts, so that a node can be reached from its own
/// machine.
const LOOPBACK_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

pub fn run(CertsArgs { nodes, out, days, renew }: &CertsArgs) -> Result<()> {
    // Validate every argument before writing any file.
    for (position, (name, hosts)) in nodes.iter().enumerate() {
        ensure!(
            !name.eq_ignore_ascii_case(CA_NAME),
            "{name}.crt is reserved for the CA; choose another name for the node"
        );
        ensure!(nodes[..position].iter().all(|(other, _)| other != name), "{name} is listed twice");
        let path = out.join(format!("{name}.crt"));
        ensure!(*renew || !path.exists(), "{} already exists; --renew replaces it", path.display());
        for host in hosts {
            ServerName::try_from(host.as_str())
                .with_context(|| format!("{host:?} is not a valid host name or IP address"))?;
        }
    }

    fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;
    let issuer = load_or_create_ca(out)?;
    for (name, hosts) in nodes {
        let loopback_hosts =
            LOOPBACK_HOSTS.into_iter().filter(|it| !hosts.iter().any(|host| host == it));
        let mut params = certificate_params(
            name,
            hosts.iter().cloned().chain(loopback_hosts.map(String::from)).collect(),
            *days,
        )?;
        params.key_usages = vec![DigitalSignature];
        // A node uses one certificate both to accept connections and to open them.
        params.extended_key_usages = vec![ServerAuth, ClientAuth];
        params.use_authority_key_identifier_extension = true;

        let key = KeyPair::generate()?;
        save(out, name, &params.signed_by(&key, &issuer)?, &key)?;
        println!(
            "{}.crt and .key: for {}, until {}",
            out.join(name).display(),
            hosts.join(", "),
            params.not_after.date()
        );
    }
    Ok(())
}

/// Loads the CA from `directory`, after creating it if neither of its files exists.
#[allow(clippy::disallowed_methods, reason = "no node runs this")]
fn load_or_create_ca(directory: &Path) -> Result<Issuer<'static, KeyPair>> {
    let [certificate, key] = ["crt", "key"].map(|it| directory.join(CA_NAME).with_extension(it));
    if !certificate.exists() && !key.exists() {
        let mut params = certificate_params(
            &format!("Pawl authority {:08x}", rand::random::<u32>()),
            Vec::new(),
            CA_VALIDITY_DAYS,
        )?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyCertSign, CrlSign];
        let pair = KeyPair::generate()?;
        save(directory, CA_NAME, &params.self_signed(&pair)?, &pair)?;
        println!(
            "{}: the CA certificate, which every node and client needs",
            certificate.display()
        );
        println!(
            "{}: the CA's private key. No node needs it. Keep it secret: anyone who has it can \
             join the cluster",
            key.display()
        );
    }

    let read = |path: &Path| {
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
    };
    let pair = KeyPair::from_pem(&read(&key)?)
        .ok()
        .with_context(|| format!("{} contains no PEM key", key.display()))?;
    Issuer::from_ca_cert_pem(&read(&certificate)?, pair)
        .with_context(|| format!("cannot use {}", certificate.display()))
}

/// The certificate is valid from yesterday, in case another machine's clock is behind.
fn certificate_params(name: &str, hosts: Vec<String>, days: u16) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    let now = OffsetDateTime::now_utc();
    (params.not_before, params.not_after) =
        (now - Duration::DAY, now + Duration::days(days.into()));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

/// Writes `NAME.key`, which only its owner can read, and `NAME.crt`.
fn save(directory: &Path, name: &str, certificate: &Certificate, key: &KeyPair) -> Result<()> {
    for (extension, pem) in [("key", key.serialize_pem()), ("crt", certificate.pem())] {
        let path = directory.join(format!("{name}.{extension}"));
        let file =
            if extension == "key" { private::create_file(&path) } else { File::create(&path) };
        let written = file.and_then(|mut file| file.write_all(pem.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
