-- What the rules that act on the host have in common.
local host = {}

-- An amount over all steps and ranks, as one rank's share of one step.
function host.per_step(graph, amount)
  return amount / (graph.step_count * #graph.ranks)
end

-- Such as "12" or "0.5": how many of `count` things one rank has in one step.
function host.count(graph, count)
  return show(host.per_step(graph, count), "number")
end

function host.time(graph, time)
  return show(host.per_step(graph, time), "time")
end

-- Adds to `list` the plain host work that lies between two tasks of one thread. Launches go with
-- their kernels, and waits and loading are no part of issuing those.
function host.work_between(first, last, list)
  if not first or not last or first == last or first.lane ~= last.lane then
    return list
  end
  local lane, step, task = first.lane, first.step, first.next
  while task and task ~= last and task.step == step do
    if task.on == "host" and task.kind == "host" and task.lane == lane then
      list[#list + 1] = task
    end
    task = task.next
  end
  return list
end

-- The time of the host work since the launch or synchronisation before `call`, in its phase.
function host.lead_up(call)
  local time, lane, phase, task = 0, call.lane, call.phase, call.previous
  while task and task.phase == phase and (task.lane ~= lane or task.kind == "host" or task.removed) do
    time = time + (task.lane == lane and task.duration or 0)
    task = task.previous
  end
  return time
end

return host
