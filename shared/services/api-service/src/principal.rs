//! The authenticated caller, and the authorization rule.

use spyhop_api_types::{Error, ErrorKind, Permission, Result};

#[derive(Clone, Debug)]
pub struct Principal {
    /// An IAM ARN or an OS user's name. The audit trail records it.
    pub name: String,
    pub role: Role,
}

#[derive(Clone, Copy, Debug)]
pub enum Role {
    Viewer,
    Operator,
}

impl Principal {
    /// Fails with `Forbidden` unless the principal's role grants `permission`.
    pub fn authorize(&self, permission: Permission) -> Result<()> {
        match (self.role, permission) {
            (Role::Operator, _) | (Role::Viewer, Permission::Read) => Ok(()),
            (Role::Viewer, Permission::Write) => Err(Error::new(ErrorKind::Forbidden, "this URL only reads")
                .remedy("Send changes to the stack's ApiUrl, which needs its OperatorPolicy.")),
        }
    }
}
