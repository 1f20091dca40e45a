-- Adds collectives to a graph: on one new stream in each rank, joined across ranks.
local Channel = {}
Channel.__index = Channel

function Channel.new(job, name)
  return setmetatable({ job = job, name = name, lanes = {}, members = {} }, Channel)
end

function Channel:lane(rank)
  self.lanes[rank] = self.lanes[rank] or self.job.graph:lane { name = self.name, rank = rank }
  return self.lanes[rank]
end

-- Inserts the collective `what`, a { kind, bytes, ranks, strided }, where `place` says: that holds
-- keys of graph:insert. Tasks of different ranks with the same `key` are one collective.
function Channel:add(what, place, key)
  local job = self.job
  local time, slowdown = job:cost(what.kind, what.bytes, what.ranks, what.strided)
  place.name = place.name or what.kind
  place.lane = place.lane or self:lane((place.after or place.before).rank)
  place.class, place.assumption = "communication", "transfer"
  place.duration = time * job:factor()
  place.collective = key and self.members[key]
    or { kind = what.kind, bytes = what.bytes, group_size = what.ranks, slowdown = slowdown }
  local task = job.graph:insert(place)
  if key then
    self.members[key] = self.members[key] or task
  end
  return task
end

-- Gives a function(old, new) that makes whatever waits for `old` by an edge wait for `new` too.
function Channel.follower(graph)
  local leaving = {}
  for _, edge in ipairs(graph:edges()) do
    leaving[edge.from] = leaving[edge.from] or {}
    table.insert(leaving[edge.from], edge)
  end
  return function(old, new)
    for _, edge in ipairs(leaving[old] or {}) do
      if edge.to.on ~= "communication" then
        graph:edge(new, edge.to, { lag = edge.lag, wraps = edge.wraps })
      end
    end
  end
end

return Channel
