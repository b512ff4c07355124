//! Garbage collection of versions and bundles that nothing refers to, such as those of old `run FILE` commands.
//!
//! A digest is in use if any item or stored value contains it as a string, so a new kind of reference cannot be
//! overlooked. One pass marks an unused item (`attr::FLAGGED`), and the next deletes it. Storing it again clears
//! the mark, which protects it until a new run refers to it.

use crate::{Home, backend::TABLE};
use anyhow::Result;
use dynoxide::{AttributeValue, DynoxideError, Item};
use serde_json::{from_value, json};
use spyhop_control_store::keys;
use spyhop_primitives::Digest;
use spyhop_table::{attr, inflate};
use std::collections::BTreeSet;

/// Items per scan request. Other requests can use the table between pages.
const SCAN_PAGE_SIZE: usize = 500;

fn find_digests(json: &[u8]) -> impl Iterator<Item = Digest> {
    json.split(|byte| *byte == b'"')
        .filter(|token| token.len() == 64 && token.iter().all(u8::is_ascii_hexdigit))
        .map(|token| Digest(String::from_utf8_lossy(token).into()))
}

impl Home {
    /// Marks or deletes unused content items, and returns the digests whose blobs must be kept.
    pub(crate) fn remove_unused_content(&self) -> Result<BTreeSet<Digest>> {
        let (mut used_digests, mut content_items, mut start_key) =
            (BTreeSet::new(), Vec::new(), None::<Item>);
        loop {
            let request =
                json!({"TableName": TABLE, "Limit": SCAN_PAGE_SIZE, "ExclusiveStartKey": start_key});
            let page = self.database.scan(from_value(request)?)?;
            for item in page.items.into_iter().flatten() {
                if let Some(AttributeValue::B(body)) = item.get(attr::BODY) {
                    // A corrupt item refers to nothing.
                    used_digests.extend(find_digests(&inflate(body).unwrap_or_default()));
                }
                if let Some(AttributeValue::S(partition)) = item.get(attr::PK)
                    && let Some(digest) = keys::parse_content_digest(partition)
                {
                    let is_marked = item.contains_key(attr::FLAGGED);
                    content_items.push((digest, item.contains_key(attr::EXPIRES), is_marked));
                }
            }
            start_key = page.last_evaluated_key;
            if start_key.is_none() {
                break;
            }
        }
        for (digest, ..) in &content_items {
            let path = self.path.join("blobs").join(keys::build_content_blob_key(digest));
            let blob = crate::files::read_if_exists(&path)?;
            used_digests.extend(blob.iter().flat_map(|json| find_digests(json)));
        }
        for (digest, has_expiry, is_marked) in &content_items {
            if !has_expiry && !used_digests.contains(digest) {
                self.mark_or_delete(digest, *is_marked)?;
            }
        }
        used_digests.extend(content_items.into_iter().map(|(digest, ..)| digest));
        Ok(used_digests)
    }

    fn mark_or_delete(&self, digest: &Digest, is_marked: bool) -> Result<()> {
        let key = keys::build_content_key(digest);
        let mut request =
            json!({"TableName": TABLE, "Key": {attr::PK: {"S": key.pk}, attr::SK: {"S": key.sk}}});
        let result = if is_marked {
            request["ConditionExpression"] = json!("attribute_exists(flagged)");
            self.database.delete_item(from_value(request)?).map(drop)
        } else {
            request["ConditionExpression"] = json!("attribute_exists(pk)");
            request["UpdateExpression"] = json!("SET flagged = pk");
            self.database.update_item(from_value(request)?).map(drop)
        };
        match result {
            Err(DynoxideError::ConditionalCheckFailedException(..)) => Ok(()),
            result => Ok(result?),
        }
    }
}
