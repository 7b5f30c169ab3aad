-- Tells nodewise the login name of whoever is signed in. Apache knows them by another, such as an
-- email address, so this asks the portal's own mapping: user_map_match, user_map_cmd and user_env.
local user_map = require "ood.user_map"

function name_user(r)
  local env = r.subprocess_env
  local signed_in = env["OOD_USER_ENV"] and env[env["OOD_USER_ENV"]] or r.user
  local login = signed_in
    and user_map.map(r, env["OOD_USER_MAP_MATCH"], env["OOD_USER_MAP_CMD"], signed_in)
  if login and login:match("^%d+$") then
    -- A mapping may give a UID, and jobs are recorded by name.
    local id = io.popen("id -nu " .. login)
    login = id:read()
    id:close()
  end
  if not login then
    r:custom_response(403, "The portal maps you to no account on the cluster. Ask its operators.")
    return 403
  end
  -- This replaces any such header that the client sent.
  r.headers_in["X-Forwarded-User"] = login
  return apache2.DECLINED
end
