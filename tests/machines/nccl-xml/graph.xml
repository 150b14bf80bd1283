<!-- What NCCL_GRAPH_DUMP_FILE holds, which is no machine. -->
<graphs version="1">
  <graph id="0" pattern="4" nchannels="1">
    <channel><gpu dev="0"/><gpu dev="1"/></channel>
  </graph>
</graphs>
