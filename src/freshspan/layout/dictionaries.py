"""The texts from which deflate starts, so that the usual names cost two or three bytes.

Each is part of its layout version, and never changes.
"""

_VERSION_1 = (
    b'["events","",[],["value",["repr",["event-json","gen_ai.client.inference.operation.details"],'
    b'"pydantic_ai.all_messages","model_request_parameters",["function_tools"],["instruction_parts"],'
    b'"gen_ai.system_instructions","gen_ai.tool.definitions",["flat","gen_ai.prompt",["system_instruction"],'
    b'["system"],["contents"],["config",["input"],["messages",0],["flat","llm.tools",[],[0,0,'
    b'[1,false,[["json","gen_ai.input.messages",[],[0,0,],[["",1],[",",],["",1]],[],[]]]]'
    b'["json-one","output.value",["instructions"],[0,0,1],[0,1],[],[],[]],'
    b'["json","llm.invocation_parameters",["tools"],[0,0,'
    b'],[["",1],[", ",],["",1]],[],[]],["json","input.value",["tools"],[0,0,'
    b'[1,false,[["flat","llm.input_messages",[],[0,0,],[],[],[]],["json","input.value",["messages"],[0,0,'
    b'],[["",1],[", ",],["",1]],[],[]]]]'
)

_VERSION_2 = (
    b'["events","",[],["value",["event-json","gen_ai.client.inference.operation.details"],"gen_ai.prompt",'
    b'"langfuse.observation.input","traceloop.entity.output","gen_ai.task.input","mlflow.spanOutputs",'
    b'["json","mlflow.spanInputs",["invocation_params","retrieval.documents.0.document.content",'
    b'"tool.description","gen_ai.tool.call.result","gen_ai.tool.definitions","pydantic_ai.all_messages",'
    b'["model_request_parameters",["ai.prompt",["ai.response.text",["json","ai.prompt.messages",[],[0,0,'
    b'["gen_ai.system_instructions","ao.j+g1.))))",-1],["gen_ai.output.messages","ao.aoJ+g1.)).)).))",-1]'
    b'[1,false,[["json","gen_ai.input.messages",[],[0,0,],[["",1],[",",],["",1]],[],[]]],-1,[["gen_ai.input.'
    b'["contents"],["input"],["messages",0],["flat","llm.tools",[],[0,0,["llm.tools.0.tool.json_schema","+o'
    b'.message.tool_calls.0.tool_call.function.arguments","~",-1],["llm.invocation_parameters","o2.a, 3-~))'
    b'.message.contents.0.message_content.text","+l+g1.)+g2.)+g3.))",-1],'
    b'[0,false,[],-1,[["input.value","oa, -+o.+o.j=).)))",-1],["output.value","+o.a+o2.+o.j=))))2.)",-1]],'
    b'[1,false,[["flat","llm.input_messages",[],[0,0,],[],[],[]],["json","input.value",["messages"],[0,0,'
    b'],[["",1],[", ",],["",1]],[],[]]],1,[["llm.input_messages.0.message.content","=",-1],'
    b'["llm.input_messages.1.message.content","+g1.)",-1],["llm.output_messages.0.message.content",'
    b'"+g1.)",-1],["input.value","o.a.o.j=))o.j+g1.))))",-1],["output.value","~",-1]],[0,1,0,1,1,-1,1],0]'
)

# Deflate reaches the end most cheaply, so the most usual layouts stand last.
_VERSION_3 = (
    b'["events","",[],["value","ai.prompt.tools",["python",["event-json",'
    b'"gen_ai.client.inference.operation.details"],"gen_ai.prompt","gen_ai.completion.0.content",'
    b'"langfuse.observation.input","traceloop.entity.output","gen_ai.task.input","mlflow.chat.tools",'
    b'"mlflow.spanOutputs",["json","mlflow.spanInputs",["invocation_params","genkit:input",'
    b'"retrieval.documents.0.document.content","tool.description",["pydantic_ai.all_messages",["final_result",'
    b'["logfire.json_schema","~",-1],["model_request_parameters",["ai.toolCall.args",["ai.toolCall.result",'
    b'["ai.response.toolCalls",["ai.prompt",["ai.response.text",["json","ai.prompt.messages",[],[0,0,'
    b'["gen_ai.tool.call.arguments","+mj=))",-1],["gen_ai.tool.call.result","+g1.)",-1],'
    b'["gen_ai.system_instructions","+a+mj=).))",-1],["gen_ai.output.messages","am.amJ+g1.)).)).))",-1]'
    b'["json","gen_ai.system_instructions",[],[0,0,1],[0,1],[["",1],["",1]],[],[]],'
    b'["json","gen_ai.tool.definitions",[],[0,0,'
    b'[1,false,[["json","gen_ai.input.messages",[],[0,0,],[["",1],[",",],["",1]],[],[]]],-1,'
    b'[["gen_ai.input.messages","amamj=).)).)mamj+g1.)).)).))",-1]],'
    b'["contents"],["input"],["messages",0],"maam.m.m.j=)2.+m7.+.)2.+.)2.)j=).)))",-1],'
    b'["llm.tools.0.tool.json_schema","+m+m2.+m+.3.)).)",-1],["llm.invocation_parameters","~",-1],'
    b'message_content.encrypted_content",["llm.input_messages.0.message.contents.0.message_content.text",'
    b'["llm.output_messages.0.message.contents.0.message_content.text","+l+g1.)+g2.)+g3.)2+g1.)=2-+g4.))",-1],'
    b'["llm.input_messages.0.message.tool_calls.0.tool_call.function.arguments","~",-1],'
    b'["input.value","mam2.ammj=).)2.))).).~)",-1],["output.value","mam2.mj+g1.)).)))3.)",-1]],'
    b'[0,false,[],-1,[["input.value","ma, -+m.+m.j=).)))",-1],["output.value","~",-1]],'
    b"[0,0,1,0,-1,1],0,[],[]]"
    b'[0,false,[["flat","llm.input_messages",[],[0,0,2],[2],[],[],[]],["flat","llm.tools",[],[0,0,'
    b'],[],[],[]],["json","input.value",["messages"],[0,0,2],[2],[],[],[]]],-1,[["llm.output_messages.0.'
    b'],0,[],[["",[0,1,1,0,1,1],[0,0,1],[[1,[0,0,]]]],["'
    b'[1,false,[["flat","llm.input_messages",[],[0,0,],[],[],[]],["json","input.value",["messages"],[0,0,'
    b'],[["",1],[", ",],["",1]],[],[]]],0,[["llm.output_messages.0.message.content","+g1.)",-1],'
    b'["llm.input_messages.0.message.content","=",-1],["llm.input_messages.1.message.content","+g1.)",-1],'
    b'["input.value","ma2mj=).)).~)",-1],["output.value","+ma+m2.+mj=).)))3.)",-1]],'
    b"[0,1,0,-1,1,1,0,1,2,0,1,3,-1,1,1,0,3],0,[],[]]"
)

DICTIONARIES = {"1": _VERSION_1, "2": _VERSION_2, "3": _VERSION_3}
