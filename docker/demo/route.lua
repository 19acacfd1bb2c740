-- Send each study to petac once it has stopped growing. petac discards its own output, so this makes no loop.
function OnStableStudy(study, tags, metadata)
  RestApiPost("/modalities/petac/store", DumpJson({Resources = {study}, Synchronous = false}))
end
