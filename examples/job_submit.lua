-- Keeps new jobs off the nodes that nodewise advises against.
--
-- Put this file beside slurm.conf, set JobSubmitPlugins=lua, and refresh the list from cron:
--
--     nodewise sync && nodewise place --exclude-file /etc/slurm/nodewise-exclude.txt
--
-- It adds to the user's own --exclude list. A node is added only if the job could run on an equal
-- node instead, so no job is rejected for it. Any doubt or error leaves the job as it was.

local LIST_FILE = "/etc/slurm/nodewise-exclude.txt"
-- The list is ignored once the data behind it is older than this.
local MAX_AGE_S = 48 * 3600
local MAX_HOSTS = 65536

local function add_hosts(hosts, pattern, budget)
    local head, ranges, tail = pattern:match("^([^%[]*)%[([^%]]*)%](.*)$")
    if not head then
        budget.left = budget.left - 1
        assert(budget.left >= 0 and pattern:match("^[%w_.-]+$"), "unreadable host list")
        hosts[pattern] = true
        return
    end
    for range in ranges:gmatch("[^,]+") do
        local first, last = range:match("^(%d+)%-(%d+)$")
        first = assert(first or range:match("^%d+$"), "unreadable host range")
        for number = tonumber(first), tonumber(last or first) do
            add_hosts(hosts, head .. string.format("%0" .. #first .. "d", number) .. tail, budget)
        end
    end
end

-- Returns the set of names in a host list such as "a1,b[01-03,07]".
local function expand(list)
    local hosts, budget = {}, {left = MAX_HOSTS}
    local guarded = (list or ""):gsub("%b[]", function(ranges) return (ranges:gsub(",", "\1")) end)
    for item in guarded:gmatch("[^,%s]+") do
        add_hosts(hosts, (item:gsub("\1", ",")), budget)
    end
    return hosts
end

-- For the lists that are the same from job to job.
local expansions = setmetatable({}, {__mode = "v"})
local function expand_once(list)
    local hosts = expansions[list or ""] or expand(list)
    expansions[list or ""] = hosts
    return hosts
end

-- Returns the nodes to avoid with their stand-ins; none if the list is missing or stale.
local function read_list()
    local file = io.open(LIST_FILE, "r")
    if not file then return {} end
    local text = file:read("*a")
    file:close()
    local as_of = tonumber(text:match("as_of (%d+)\n") or "")
    if not as_of or math.abs(os.time() - as_of) > MAX_AGE_S then return {} end
    local entries = {}
    for node, others in text:gmatch("avoid ([%w_.-]+) (%S+)\n") do
        entries[#entries + 1] = {node = node, stand_ins = expand_once(others)}
    end
    return entries
end

local function is_set(number)
    return number ~= nil and number > 0 and number ~= slurm.NO_VAL and number ~= slurm.NO_VAL16
end

local function has_text(text)
    return text ~= nil and text ~= ""
end

-- Whether the job asks for something that a stand-in may lack.
local function is_particular(job)
    for _, field in ipairs({"tres_per_job", "tres_per_node", "tres_per_socket", "tres_per_task"}) do
        for item in (job[field] or ""):gmatch("[^,]+") do
            if not (item:match("^gres[:/]gpu") or item:match("^cpu[:=]")) then return true end
        end
    end
    local part = job.het_job_offset
    return has_text(job.req_nodes) or has_text(job.reservation) or is_set(job.contiguous)
        or is_set(job.pn_min_tmp_disk) or (part ~= nil and part ~= slurm.NO_VAL)
end

-- The most nodes that the job can need: each task or GPU may take one of its own.
local function most_nodes(job)
    local most = is_set(job.min_nodes) and job.min_nodes or 1
    if is_set(job.max_nodes) then return math.max(most, job.max_nodes) end
    if is_set(job.num_tasks) then most = math.max(most, job.num_tasks) end
    local gpus = 0
    for item in (job.tres_per_job or ""):gmatch("[^,]+") do
        gpus = gpus + (tonumber(item:match("[:=](%d+)$") or "") or 1)
    end
    return math.max(most, gpus)
end

-- Counts a node's stand-ins that are in each of its partitions today, and not ruled out.
local function usable_stand_ins(entry, ruled_out, part_list)
    local partitions = {}
    for _, partition in pairs(part_list) do
        local members = expand_once(partition.nodes)
        if members[entry.node] then partitions[#partitions + 1] = members end
    end
    -- A node in no partition may be unknown to Slurm, and one unknown name rejects the job.
    if #partitions == 0 then return 0 end
    local count = 0
    for other in pairs(entry.stand_ins) do
        local usable = not ruled_out[other]
        for _, members in ipairs(partitions) do usable = usable and members[other] end
        if usable then count = count + 1 end
    end
    return count
end

local function avoid_bad_nodes(job, part_list)
    local entries = read_list()
    if #entries == 0 or is_particular(job) then return end
    local own, ruled_out = expand(job.exc_nodes), expand(job.exc_nodes)
    for _, entry in ipairs(entries) do ruled_out[entry.node] = true end
    local names, needed = {}, most_nodes(job)
    for _, entry in ipairs(entries) do
        if not own[entry.node] and usable_stand_ins(entry, ruled_out, part_list) >= needed then
            names[#names + 1] = entry.node
        end
    end
    if #names == 0 then return end
    if has_text(job.exc_nodes) then table.insert(names, 1, job.exc_nodes) end
    job.exc_nodes = table.concat(names, ",")
end

function slurm_job_submit(job_desc, part_list, submit_uid)
    local succeeded, problem = pcall(avoid_bad_nodes, job_desc, part_list)
    if not succeeded then slurm.log_info("nodewise: job left unchanged: %s", tostring(problem)) end
    return slurm.SUCCESS
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
    return slurm.SUCCESS
end

return slurm.SUCCESS
