//! An IM gateway whose users never notice a deploy.
