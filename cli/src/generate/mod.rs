use std::path::Path;
pub fn envoy_config(_: &crate::settings::Settings, _: &Path) -> anyhow::Result<String> {
    anyhow::bail!("the generator is not written yet")
}
